# One page of a headless browser lives through all rounds.

# browser COMMAND has the lasting driver act on the page, and prints its answer.
browser() {
	local answer
	exec 3<>/dev/tcp/127.0.0.1/8001
	echo "$1" >&3
	read -r -t 120 answer <&3 || { tail /tmp/background.log >&2; return 1; }
	echo "$answer"
}

use_page() {
	echo "round $1" >site/round.txt
	expect clicked browser click
	expect "$(($1 + 1)) clicks, round $1" browser 'evaluate describe()'
	browser screenshot
}

start() {
	serve site
	cat >site/index.html <<-'HTML'
		<!doctype html>
		<button style="width: 200px; height: 100px" onclick="this.textContent = ++clicks">0</button>
		<script>
		  let clicks = 0;
		  const describe = async () => `${clicks} clicks, ${await (await fetch("round.txt", { cache: "no-store" })).text()}`.trim();
		</script>
	HTML
	background node /scripts/browser.js http://127.0.0.1:8000/ 8001
	await listens 8001
	use_page 0
}

step() { use_page "$1"; }
