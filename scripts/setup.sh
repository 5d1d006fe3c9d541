#!/usr/bin/env bash
# Installs the programs that the tests run, where they are missing.
set -euo pipefail

names=() packages=()

# need NAME PACKAGES CHECK...: if CHECK fails, NAME is missing. PACKAGES are
# Debian's and Ubuntu's names for it; the first that apt offers is installed.
need() {
	"${@:3}" >/dev/null 2>&1 || { names+=("$1") && packages+=("$2"); }
}

check() {
	names=() packages=()
	need "Java 17 or later" "openjdk-21-jdk-headless openjdk-17-jdk-headless default-jdk-headless" has_java 17
	need "Maven" maven command -v mvn
	need "PostgreSQL's server (initdb)" postgresql has_postgres
	local more
	for more in "$(dirname "$0")"/needs/*.sh; do
		# shellcheck source=/dev/null
		[[ ! -f $more ]] || . "$more"
	done
}

has_java() { [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= $1)); }
has_postgres() { command -v initdb || compgen -G '/usr/lib/postgresql/[1-9][0-9]/bin/initdb'; }

give_up() {
	{
		echo "$1 The tests need these on PATH:"
		printf '  - %s\n' "${names[@]}"
		echo "Install them and run this again (macOS: see docs/contributing/testing.md). 'make test-short' needs only Go."
	} >&2
	exit 1
}

first_offered() {
	local package
	for package in $1; do
		[[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] && break
	done
	echo "$package"
}

# It comes last, so that a machine without micromamba still gets all the other programs.
finish() { exec bash "$(dirname "$0")/conda.sh"; }

check
((${#names[@]})) || finish

command -v apt-get >/dev/null || give_up "This machine has no apt-get, so nothing was installed."
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
if [[ $(id -u) != 0 ]]; then
	command -v sudo >/dev/null || give_up "Installing takes root, and this machine has no sudo."
	apt=(sudo "${apt[@]}")
fi

printf 'Installing %s\n' "${names[@]}"
"${apt[@]}" update || echo "apt-get update failed; trying with the package lists at hand." >&2
chosen=()
for choices in "${packages[@]}"; do
	chosen+=("$(first_offered "$choices")")
done
"${apt[@]}" install -y --no-install-recommends "${chosen[@]}" || give_up "apt-get could not install ${chosen[*]}."

check
((${#names[@]} == 0)) || give_up "apt-get installed ${chosen[*]}, but an older copy may come first on PATH."
finish
