# git commits, merges and repacks, and talks to its daemon. With fixed dates, equal trees give equal hashes.
export GIT_{AUTHOR,COMMITTER}_NAME=Test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.com GIT_{AUTHOR,COMMITTER}_DATE='2026-01-01T00:00:00Z'

start() {
	git init --quiet --bare --initial-branch main origin.git
	background git daemon --listen=127.0.0.1 --export-all --enable=receive-pack --base-path=/work
	await listens 9418
	git init --quiet --initial-branch main ours
	cp -r /usr/lib/python3.11/{asyncio,email,json} ours
	ln -s json/tool.py ours/link
	install /dev/null 'ours/é and a space'
	echo __pycache__ >ours/.gitignore
	git -C ours add .
	git -C ours commit --quiet --message start
	git -C ours remote add origin git://127.0.0.1/origin.git
	git -C ours push --quiet --set-upstream origin main
	git clone --quiet git://127.0.0.1/origin.git theirs
	diff -r --no-dereference --exclude .git --exclude __pycache__ ours theirs
	git -C theirs ls-files --stage link 'é*'
}

step() {
	# Unlike status, this trusts the index: it lists every file whose inode, owner or times have changed.
	expect '' git -C ours diff-files --name-only
	echo "$1" >>ours/rounds
	git -C ours add rounds
	git -C ours commit --quiet --message "ours $1"
	git -C ours push --quiet
	git -C theirs mv json/tool.py "json/tool-$1.py"
	cp ours/json/tool.py theirs/json
	git -C theirs add .
	git -C theirs commit --quiet --message "theirs $1"
	git -C theirs pull --quiet --no-rebase --no-edit
	git -C theirs gc --quiet
	git -C theirs fsck --strict
	expect "$(seq "$1")" cat theirs/rounds
	expect $((1 + 3 * $1)) git -C theirs rev-list --count HEAD
	git -C theirs log --graph --format='%H %s'
}
