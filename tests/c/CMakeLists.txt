# The C core against plain loops, where Python's tests cannot go: under ThreadSanitizer and on other processors.
add_executable(test_core main.c pool.c step.c rows.c lbfgs.c)
target_kernels(test_core elementary.c)
target_compile_options(test_core PRIVATE ${core_flags})
target_link_libraries(test_core PRIVATE core)
add_test(NAME core COMMAND test_core)
