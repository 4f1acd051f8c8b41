# npm packs, installs and runs packages, with a registry on the loopback.
export npm_config_registry=http://127.0.0.1:8001 npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false

# publish NAME VERSION DEPENDENCIES
publish() {
	local root=packages/$1
	mkdir -p "$root"
	cat >"$root/package.json" <<-JSON
		{"name": "$1", "version": "$2.0.0", "dependencies": {$3}, "bin": {"$1": "main.js"},
		 "scripts": {"postinstall": "echo $2 >>/work/$1-installs"}}
	JSON
	printf '#!/usr/bin/env node\nconsole.log("%s %s")\n' "$1" "$2" >"$root/main.js"
	npm pack --silent --pack-destination packages "./$root"
}

install_greeter() {
	publish greeter "$1" '"words": "^1"'
	npm install --silent --prefix app --prefer-online greeter@latest
	expect "greeter $1" npm run --silent --prefix app greet
	expect 'words 1' app/node_modules/.bin/words
	expect "$(seq 0 "$1")" cat greeter-installs
}

start() {
	background node /scripts/registry.js /work/packages 8001
	mkdir app
	echo '{"scripts": {"greet": "greeter"}}' >app/package.json
	publish words 1 ''
	await listens 8001
	install_greeter 0
}

step() { install_greeter "$1"; }
