//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// shell starts a session's leader and a job, which is in the background.
func (t *terminal) shell() (shell, job *puppet) {
	shell = t.session("shell", true)
	job = t.job(shell, "job")
	shell.ask("ignore SIGTTOU") // only now, since the job would inherit that
	return shell, job
}

// stoppedBy is a scenario in which a background job is stopped, and carries on in the foreground.
func stoppedBy(order string, flags uint32) func(*terminal) {
	return func(t *terminal) {
		t.local(flags, 0)
		shell, job := t.shell()
		t.queue("line\n", 5)
		job.send(order)
		t.do(shell, "wait", job)
		t.do(shell, "tcsetpgrp", job)
		check(job.process.Signal(unix.SIGCONT))
		say("then", job.answer())
	}
}

var jobs = map[string]func(*terminal){
	"keys signal the foreground": func(t *terminal) {
		shell, job := t.shell()
		shell.ask("catch SIGINT SIGQUIT SIGTSTP")
		job.ask("catch SIGINT SIGQUIT SIGTSTP")
		t.do(shell, "tcsetpgrp", job)
		t.try(ctrlC + quit + ctrlZ)
		t.do(job, "signals", 3)
		t.do(shell, "signals", 0)
		say("TIOCSIG", setInt(t.master, unix.TIOCSIG, int(unix.SIGINT)), setInt(t.master, unix.TIOCSIG, int(unix.SIGKILL)))
		t.do(job, "signals", 1)
		t.raw(1, 0)
		t.try(ctrlC + quit + ctrlZ)
		t.do(job, "signals", 0)
	},
	"stop, continue and interrupt a read": func(t *terminal) {
		shell, job := t.shell()
		t.do(shell, "tcsetpgrp", job)
		job.send("read")
		linger()
		write(t.master, ctrlZ)
		t.do(shell, "wait", job)
		check(job.process.Signal(unix.SIGCONT))
		write(t.master, "line\n")
		say("read", job.answer())
		job.send("read")
		write(t.master, ctrlC)
		t.do(shell, "wait", job)
	},
	"no shell to continue it": func(t *terminal) {
		leader := t.session("leader", true)
		t.try(ctrlZ)
		linger()
		t.do(leader, "write")
	},
	"resize": func(t *terminal) {
		leader := t.session("leader", true)
		leader.ask("catch SIGWINCH")
		for _, expected := range []int{1, 0} {
			check(unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 120}))
			t.do(leader, "signals", expected)
		}
	},
	"a signal for input": func(t *terminal) {
		leader := t.session("leader", true)
		leader.ask("catch SIGIO")
		t.do(leader, "async")
		t.queue("line\n", 5)
		t.do(leader, "signals", 1)
	},
	"background read":      stoppedBy("read", 0),
	"background write":     stoppedBy("write", unix.TOSTOP),
	"background tcsetattr": stoppedBy("tcsetattr", 0),
	"background tcflush":   stoppedBy("tcflush", 0),
	"background, ignoring signals": func(t *terminal) {
		_, job := t.shell()
		t.do(job, "write")
		t.local(unix.TOSTOP, 0)
		job.ask("ignore SIGTTIN")
		job.ask("ignore SIGTTOU")
		for _, verb := range []string{"read", "write", "tcsetattr"} {
			t.do(job, verb)
		}
	},
	"background orphan": func(t *terminal) {
		t.local(unix.TOSTOP, 0)
		shell, parent := t.shell()
		orphan := t.job(parent, "orphan")
		parent.send("exit")
		t.do(shell, "wait", parent)
		for _, verb := range []string{"read", "write", "tcsetattr"} {
			t.do(orphan, verb)
		}
		t.do(orphan, "tcsetpgrp", orphan)
	},
	"who is in the foreground": func(t *terminal) {
		shell, job := t.shell()
		stranger := t.session("stranger", false)
		t.do(shell, "tcsetpgrp", job)
		say("master", t.named(getInt(t.master, unix.TIOCGPGRP)), t.named(getInt(t.master, unix.TIOCGSID)))
		for _, p := range []*puppet{shell, job, stranger} {
			t.do(p, "tcgetpgrp")
			t.do(p, "tcgetsid")
		}
		t.do(shell, "tcsetpgrp", stranger)
		t.do(shell, "tcsetpgrp", -1)
		t.do(stranger, "tcsetpgrp", stranger)
		job.send("exit")
		t.do(shell, "wait", job)
		t.do(shell, "tcgetpgrp")
		t.do(shell, "tcsetpgrp", shell)
	},
	"acquiring": func(t *terminal) {
		leader, rival := t.session("leader", false), t.session("rival", false)
		t.do(leader, "open", "/dev/tty", unix.O_RDWR)
		t.do(t.job(leader, "job"), "acquire")
		t.do(leader, "acquire")
		t.do(leader, "acquire")
		t.do(rival, "acquire")
		t.do(leader, "open", "/dev/tty", unix.O_RDWR)
		t.show()
	},
	"acquiring by opening": func(t *terminal) {
		leader := t.session("leader", false)
		for _, flags := range []int{unix.O_RDWR | unix.O_NOCTTY, unix.O_WRONLY, unix.O_RDWR} {
			t.do(leader, "open", t.path, flags)
			t.do(leader, "tcgetsid")
		}
		other := openTerminal()
		defer other.close()
		t.do(leader, "open", other.path, unix.O_RDWR)
		t.do(leader, "tcgetsid")
	},
	"releasing": func(t *terminal) {
		shell, job := t.shell()
		other := t.job(shell, "other")
		t.do(other, "release")
		t.do(other, "open", "/dev/tty", unix.O_RDWR)
		t.queue("line\n", 5)
		t.do(other, "read")
		job.ask("catch SIGHUP SIGCONT")
		t.do(shell, "tcsetpgrp", job)
		t.do(shell, "release")
		t.do(job, "signals", 2)
		t.do(job, "tcgetpgrp")
		shell.exit()
		t.do(job, "signals", 0)
	},
	"the leader exits": func(t *terminal) {
		shell, job := t.shell()
		background, stopped := t.job(shell, "background"), t.job(shell, "stopped")
		for _, p := range []*puppet{job, background, stopped} {
			p.ask("catch SIGHUP SIGCONT")
		}
		check(stopped.process.Signal(unix.SIGSTOP))
		t.do(shell, "wait", stopped)
		t.do(shell, "tcsetpgrp", job)
		shell.exit()
		t.do(job, "signals", 1)
		t.do(background, "signals", 0)
		t.do(stopped, "signals", 2)
		t.do(job, "open", "/dev/tty", unix.O_RDWR)
		t.do(job, "write")
		say("master", getInt(t.master, unix.TIOCGPGRP), getInt(t.master, unix.TIOCGSID))
		t.do(t.session("next", false), "acquire")
	},
	"the master closes": func(t *terminal) {
		shell, job := t.shell()
		shell.ask("catch SIGHUP SIGCONT")
		job.ask("catch SIGHUP SIGCONT")
		t.do(shell, "tcsetpgrp", job)
		closeEnd(&t.master)
		t.do(shell, "signals", 2)
		t.do(job, "signals", 0)
		t.do(job, "read")
		t.do(job, "write")
		t.do(job, "open", "/dev/tty", unix.O_RDWR)
		shell.exit()
		t.do(job, "signals", 2)
	},
}

// snapshot leaves terminals in the middle of many things, waits for a line on stdin, and carries on.
func snapshot(t *terminal) {
	shell, job := t.shell()
	job.ask("catch SIGINT SIGWINCH")
	t.do(shell, "tcsetpgrp", job)
	t.set(func(m *unix.Termios) { m.Iflag, m.Cc[unix.VERASE] = m.Iflag|unix.IUTF8, '\b' })
	check(unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 120}))
	t.do(job, "signals", 1)
	write(t.replica, "unread> ")
	t.queue(ctrlS+"one\n"+ctrlD+"twé"+ctrlV, 4)

	raw, hungUp := openTerminal(), openTerminal()
	defer raw.close()
	defer hungUp.close()
	raw.raw(1, 0)
	blocked := raw.blockedRead(9)
	closeEnd(&hungUp.master)

	fmt.Println("paused")
	bufio.NewScanner(os.Stdin).Scan()

	fmt.Printf("%+v %v\n", *t.termios(), *must(unix.IoctlGetWinsize(t.replica, unix.TIOCGWINSZ)))
	say("stopped", tryWrite(t.replica, "x"))
	t.show()
	t.try(ctrlC + ctrlQ + "\b\bo\n")
	t.try(ctrlC)
	t.do(job, "signals", 1)
	write(raw.master, ctrlC)
	say("the blocked read", blocked())
	say("hung up", poll(hungUp.replica))
	closeEnd(&t.master)
	say("after the hang-up", shell.answer())
}
