# Bash's kernel: the start-up file of an interactive shell whose stdin is the server's socket.
set +o history +o histexpand
unset HISTFILE MAILCHECK
PS1='' PS2=''
__runcode_count=0 __runcode_running=''

__runcode_begin() {
	eval "$1" || true
	__runcode_running=yes
	printf '{"type":"number_of_executions","execution_count":%d}\n' $((++__runcode_count)) >&0
}

__runcode_end() {
	local status=$?
	[[ $__runcode_running ]] || return 0 # an interrupt between cells brings a prompt too
	__runcode_running=''
	if ((status)); then
		printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":"The last command exited with status %d."}\n' $status $status >&0
	fi
	echo >&0
}

# A cell may set a prompt, as a venv does. The redirection hides all this from `set -x`.
readonly PROMPT_COMMAND='{ __runcode_end; PS1= PS2=; } 2>/dev/null'
echo $$ >&0
