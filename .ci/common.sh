# Sourced by each step. Steps share one folder outside the checkout, where `setup` makes the environment.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
work=${FASTGD_CI_DIR:-${TMPDIR:-/tmp}/fastgd-ci}
machine=$(uname -m)
other_machine=$([[ $machine == x86_64 ]] && echo aarch64 || echo x86_64)
mkdir -p "$work"
cd "$root"

unset PYTHONPATH FASTGD_ISA
export PATH=$work/venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
# BLAS's idle threads spin, which makes two test processes slower than one. fastgd's own threads stay on.
export OPENBLAS_NUM_THREADS=1
export UBSAN_OPTIONS=print_stacktrace=1
if [[ ! -v FASTGD_REFERENCE_DATA && -d $root/../shared/reference ]]; then
    FASTGD_REFERENCE_DATA=$(realpath "$root/../shared/reference")
    export FASTGD_REFERENCE_DATA
fi

address_and_undefined="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"

# Debian 12's sanitizers crash at start under the wider address randomisation of newer kernels.
at_fixed_addresses() {
    if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}
