# pip installs wheels into a virtual environment, from an index on the loopback.
export PIP_INDEX_URL=http://127.0.0.1:8000 PIP_DISABLE_PIP_VERSION_CHECK=1

# wheel NAME VERSION [REQUIREMENT]
wheel() {
	local root=build/$1-$2 info=$1-$2.dist-info
	mkdir -p "$root/$info" "index/$1"
	printf 'def main():\n    print("%s %s")\n' "$1" "$2" >"$root/$1.py"
	printf '%s\n' 'Metadata-Version: 2.1' "Name: $1" "Version: $2" ${3:+"Requires-Dist: $3"} >"$root/$info/METADATA"
	printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: true' 'Tag: py3-none-any' >"$root/$info/WHEEL"
	printf '%s\n' '[console_scripts]' "$1 = $1:main" >"$root/$info/entry_points.txt"
	printf '%s,,\n' "$1.py" "$info"/{METADATA,WHEEL,entry_points.txt,RECORD} >"$root/$info/RECORD"
	python3 -m zipfile -c "index/$1/$1-$2-py3-none-any.whl" "$root"/*
}

install_greeter() {
	wheel greeter "$1" words
	venv/bin/pip install --upgrade greeter | grep Successfully
	expect "greeter $1" venv/bin/greeter
	expect 'words 1' venv/bin/words
}

start() {
	serve index
	python3 -m venv venv
	wheel words 1
	install_greeter 0
}

step() {
	expect "greeter $(($1 - 1))" venv/bin/greeter
	install_greeter "$1"
}
