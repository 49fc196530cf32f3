#!/usr/bin/env bash
# usage: against_mpi.sh MPIRUN PROGRAM
set -euo pipefail

version=$("$1" --version 2>&1 || true)
if [[ $version != *open-mpi* ]]; then
    echo "skipped: needs Open MPI's mpirun"
    exit 77
fi

export UCX_NET_DEVICES=lo OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo
# Open MPI 5 refuses this setting beside a real interface, and needs none on one host.
[[ $version != *" 4."* ]] || export OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_mpi_yield_when_idle=1 FERRY_CUDA=off FERRY_TIMEOUT=60
# Open MPI does not free everything that it allocates.
export LSAN_OPTIONS=detect_leaks=0

for ranks in 3 4; do
    "$1" --allow-run-as-root --oversubscribe -n "$ranks" "$2"
done
