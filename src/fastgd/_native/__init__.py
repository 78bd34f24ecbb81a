"""The bridge to the C core: buffers in, GIL released, C called."""
