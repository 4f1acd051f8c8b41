# A tmux session, with a shell, Node's REPL and an attached client, lives through all rounds.

screen() { tmux capture-pane -p -t "$1" | sed '/^$/d'; }
shows() { screen "$1" | grep -Fx -- "$2"; }
runs() { [ "$(tmux display-message -p -t shell '#{pane_current_command}')" = "$1" ]; }
ends_with() { [ "$(screen "$1" | tail -n 1)" = "$2" ]; }
has_width() { [ "$(stty -F "$(tmux display-message -p -t "$1" '#{pane_tty}')" size)" = "60 $2" ]; }
attached() { [ "$(tmux display-message -p '#{session_attached}')" = 1 ]; }

# rests succeeds if tmux's server uses no processor time for a second. One that spins never does, on however busy a machine.
rests() {
	local pid before
	pid=$(tmux display-message -p '#{pid}')
	sleep 0.2 # for it to see that client off
	before=$(ticks "$pid")
	sleep 1
	[[ $before && $(ticks "$pid") = "$before" ]]
}
ticks() { sed 's/.*) //' "/proc/$1/stat" | cut -d ' ' -f 12,13; }

# enter WINDOW PROMPT TEXT ANSWER types a line, and waits for its answer and the next prompt.
enter() {
	tmux send-keys -t "$1" "$3" Enter
	await shows "$1" "$4"
	await ends_with "$1" "$2"
}

# A job is left in the foreground, for the next round to stop and interrupt.
start_job() {
	tmux send-keys -t shell 'sleep 1000' Enter
	await runs sleep
}

start() {
	tmux new-session -d -x 100 -y 60 -n shell 'PS1="$ " bash --norc'
	tmux new-window -n repl node
	tmux set-option -g window-size manual \; set-option -g status off
	mkfifo keys
	background sh -c 'TERM=xterm exec script --quiet --command "tmux attach" /dev/null <>keys >/dev/null'
	await attached
	await ends_with shell '$'
	await ends_with repl '>'
	enter shell '$' 'total=100; stty size' '60 100'
	enter repl '>' 'total = 100' 100
	start_job
	screen shell
	await rests
}

step() {
	local total=$((100 + $1))
	tmux send-keys -t shell C-z
	await ends_with shell '$'
	tmux send-keys -t shell fg Enter
	await runs sleep
	tmux send-keys -t shell C-c
	await ends_with shell '$'
	enter shell '$' 'echo $? $((++total))' "130 $total"
	tmux resize-window -t shell -x "$total"
	await has_width shell "$total"
	start_job
	screen shell

	# The REPL's terminal is raw, so Ctrl-C only drops the line.
	tmux send-keys -t repl 'unfinished +' C-c
	enter repl '>' '++total' "$total"
	shows repl "$total"
	attached
	await rests
}
