# shellcheck shell=bash
# Shared by the scripts: getting what is missing, building, and keeping a job on this host.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
oldest_ucx=1.13
mps_folder=''

say() {
    echo "${0##*/}: $*" >&2
}

fail() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Prints the comment that follows the first line of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

# Asks for sudo's password only where somebody can type it.
can_install_packages() {
    have apt-get || return 1
    [[ $EUID == 0 ]] && return
    have sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

apt_get() {
    local as_root=()
    [[ $EUID == 0 ]] || as_root=(sudo)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >/dev/null
}

# Installs those of the given Debian packages that are not there yet.
install_packages() {
    local package absent=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            absent+=("$package")
    done
    ((${#absent[@]})) || return 0
    say "installing ${absent[*]}"
    apt_get update || say "the package lists could not be refreshed"
    apt_get install -y --no-install-recommends "${absent[@]}"
}

# Prints the Debian packages that would supply what this host lacks.
missing_packages() {
    { have cc && have c++ && { have make || have ninja; }; } || echo build-essential
    have cmake || echo cmake
    have pkg-config || echo pkg-config
    pkg-config --atleast-version=$oldest_ucx ucx 2>/dev/null || echo libucx-dev
    have mpirun || echo openmpi-bin
    mpicc -E -x c - <<<'#include <mpi.h>' >/dev/null 2>&1 || echo libopenmpi-dev
}

# conda_create PREFIX SOLVER_ARGUMENT...
conda_create() {
    local prefix=$1 tool
    shift
    for tool in micromamba mamba conda; do
        have $tool || continue
        say "installing from conda-forge into $prefix: $*"
        $tool create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
        return
    done
    fail "conda-forge's packages are needed, but none of micromamba, mamba and conda is on PATH"
}

use_conda() {
    local prefix=$root/build-conda-env packages
    if ! cmp -s "$root/environment.yml" "$prefix/environment.yml"; then
        mapfile -t packages < <(sed -n '/^dependencies:/,$s/^ *- //p' "$root/environment.yml")
        { have cc && have c++; } || packages+=(c-compiler cxx-compiler)
        rm -rf "$prefix"
        conda_create "$prefix" "${packages[@]}"
        cp "$root/environment.yml" "$prefix"
    fi
    export PATH=$prefix/bin:$PATH OMPI_CC=${CC:-cc}
    export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
}

# Makes UCX, MPI and the build tools available: the host's own, then the distribution's, then
# conda-forge's. Sets `conda` if it came to the last.
get_dependencies() {
    local missing
    mapfile -t missing < <(missing_packages)
    if [[ ! $conda ]] && ((${#missing[@]})); then
        if can_install_packages; then
            install_packages "${missing[@]}"
            mapfile -t missing < <(missing_packages)
        fi
        if ((${#missing[@]})); then
            say "missing or too old, and apt cannot supply it: ${missing[*]}"
            conda=yes
        fi
    fi
    [[ ! $conda ]] || use_conda
    say "using UCX $(pkg-config --modversion ucx) and $(mpirun --version | sed -n 1p)"
}

# Takes the options of scripts/run and scripts/test, and leaves the other arguments in `rest`.
parse_options() {
    conda='' build='' cmake_options=() rest=()
    while (($#)); do
        case $1 in
        --conda) conda=yes ;;
        --build-dir)
            (($# > 1)) || fail "--build-dir needs a folder"
            build=$2
            shift
            ;;
        -D?*) cmake_options+=("$1") ;;
        -h | --help)
            usage
            exit
            ;;
        *) rest+=("$1") ;;
        esac
        shift
    done
}

# A folder that is already configured keeps its generator.
prefer_ninja() {
    ! have ninja || export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
}

# Gets the dependencies and builds the given targets in `build`.
prepare() {
    get_dependencies
    prefer_ninja
    build=${build:-$root/build${conda:+-conda}}
    cmake -S "$root" -B "$build" "${cmake_options[@]}"
    cmake --build "$build" --parallel "$(nproc)" --target "$@"
}

# The scripts start all their ranks on this host, so their traffic needs no network. Open MPI 5's
# launcher refuses to be held to loopback, but on one host it has no daemon to talk to.
stay_on_loopback() {
    export UCX_NET_DEVICES=${UCX_NET_DEVICES:-lo} NCCL_SOCKET_IFNAME=lo FI_TCP_IFACE=lo
    export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mtl=^ofi
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}

stop_mps() {
    [[ $mps_folder ]] || return 0
    timeout 20 nvidia-cuda-mps-control <<<quit || say "the MPS daemon of $mps_folder did not quit"
    rm -rf "$mps_folder"
    mps_folder=''
    unset CUDA_MPS_PIPE_DIRECTORY CUDA_MPS_LOG_DIRECTORY
}

# with_mps COMMAND...: runs it under a private daemon. Each gets a new one, since a client that was
# killed can leave the server unusable. A script that uses this calls stop_mps on exit.
with_mps() {
    local status=0
    have nvidia-cuda-mps-control || {
        say "nvidia-cuda-mps-control is not on PATH"
        return 1
    }
    mps_folder=$(mktemp -d)
    export CUDA_MPS_PIPE_DIRECTORY=$mps_folder CUDA_MPS_LOG_DIRECTORY=$mps_folder
    { timeout 20 nvidia-cuda-mps-control -d >"$mps_folder/start.log" 2>&1 && "$@"; } || status=$?
    ((status == 0)) || tail -n 5 "$mps_folder"/*.log >&2
    stop_mps
    return $status
}

# wait_modes BUILD: prints how the streams of two ranks wait on this host's GPUs when they ask to
# poll, a line for each rank. It prints nothing if they find no GPU.
wait_modes() {
    FERRY_WAIT=poll timeout 60 mpirun --oversubscribe -n 2 "$1/bin/ferry-info" </dev/null |
        sed -n '/^GPUs: [1-9]/,$s/^ *Stream waits: //p'
}

# CTest shows nothing of a suite that passes, so this reads its log for the cases that were skipped
# or never ran, and prints a line for each reason. CTest itself names the suites skipped as a whole.
list_untested() {
    local log=$1/Testing/Temporary/LastTest.log
    [[ -f $log ]] || return 0
    awk '
        function count(n, noun) { return n " " noun (n == 1 ? "" : "s") }
        function reason() { return substr($0, index($0, ": ") + 2) }
        /^[0-9]+\/[0-9]+ Test: / { suite = $3; ran = 0; split("", here) }
        /^skip .*: |^skipped: / { here[reason()]++ }
        /^[0-9]+ passed, [0-9]+ failed, / { ran = $1 + $3; if ($7) here[reason()] += $7 }
        /<end of output>$/ {
            for (why in here) {
                if (!ran) { whole[why]++; continue }
                cases[why] += here[why]
                suites[why] = suites[why] ", " suite " (" here[why] ")"
            }
        }
        END {
            for (why in cases) print "  " count(cases[why], "case") " in" substr(suites[why], 2) ": " why
            for (why in whole) print "  " count(whole[why], "whole suite") ": " why
        }' "$log" | sort -rn | sed '1i Not tested:'
}

# run_each FUNCTION NAME...: calls the function with each name, whether or not the one before failed.
run_each() {
    local function=$1 name start result summary=() outcome=0
    shift
    for name in "$@"; do
        echo "== $name"
        start=$SECONDS result=ok
        "$function" "$name" || result=FAILED outcome=1
        summary+=("$name: $result in $((SECONDS - start)) s")
    done
    printf '%s\n' "== summary" "${summary[@]}"
    return $outcome
}
