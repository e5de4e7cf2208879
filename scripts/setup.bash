# shellcheck shell=bash
# What the scripts share: installing what is missing, and starting Open MPI.
# Source it; it changes to the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

say() { echo "$(basename "$0"): $*" >&2; }
die() {
	say "$*"
	exit 1
}

missing_packages=()
missing_things=()

# need PACKAGES DESCRIPTION TEST...: notes Debian packages to install, unless the
# command TEST succeeds.
need() {
	"${@:3}" >/dev/null 2>&1 && return
	local packages
	read -ra packages <<<"$1"
	missing_packages+=("${packages[@]}")
	missing_things+=("$2")
}

# install_missing installs what need has noted, or says what to install.
install_missing() {
	((${#missing_packages[@]})) || return 0
	command -v apt-get >/dev/null ||
		die "install these with your system's package manager, then run this again:$(printf '\n  - %s' "${missing_things[@]}")"
	local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
	if ((EUID != 0)); then
		command -v sudo >/dev/null || die "as root, run: apt-get install ${missing_packages[*]}"
		apt=(sudo "${apt[@]}")
	fi
	say "installing ${missing_packages[*]}"
	"${apt[@]}" update || say "apt-get update failed; trying the package lists that are here"
	"${apt[@]}" install -y --no-install-recommends "${missing_packages[@]}" >/dev/null ||
		die "could not install ${missing_packages[*]}; on Ubuntu they need the universe repository"
	missing_packages=() missing_things=()
}

c_compiler_works() { echo '#include <stdlib.h>' | $(go env CC) -E -; }

need_toolchain() {
	[[ $(uname -s) == Linux ]] || die "Lockstep runs on Linux; use a Linux container or virtual machine"
	command -v go >/dev/null || die "install Go 1.26 or later: https://go.dev/doc/install"
	need "gcc libc6-dev" "a C compiler, gcc or clang" c_compiler_works
	export CGO_ENABLED=1
}

# find_mpirun prints the launcher to use: $MPIRUN, or else Open MPI's, or else any.
find_mpirun() { command -v "${MPIRUN:-mpirun.openmpi}" || { [[ -z ${MPIRUN:-} ]] && command -v mpirun; }; }

need_mpirun() {
	[[ -z ${MPIRUN:-} ]] || find_mpirun >/dev/null || die "MPIRUN=$MPIRUN is not a program"
	need openmpi-bin "Open MPI or MPICH, with mpirun in PATH" find_mpirun
}

# has_mpi_headers MPICC
has_mpi_headers() { echo '#include <mpi.h>' | "$1" -E -x c -; }

fashion_mnist=/usr/share/datasets/fashion-mnist
need_fashion_mnist() {
	need dataset-fashion-mnist \
		"the four .gz files of Fashion-MNIST (github.com/zalandoresearch/fashion-mnist), in $fashion_mnist" \
		test -e "$fashion_mnist/train-images-idx3-ubyte.gz"
}

# set_mpirun RANKS SECONDS: sets the array mpirun to the words that start that many
# ranks, however few cores there are, and end them after that long.
set_mpirun() {
	local program
	program=$(find_mpirun)
	mpirun=(timeout --foreground --kill-after 10 "$2" "$program" -np "$1")
	[[ $("$program" --version 2>&1) != *HYDRA* ]] || return 0
	mpirun+=(--oversubscribe)
	if ((EUID == 0)); then
		export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	fi
}
