//go:build linux

package main

import (
	"strings"

	"golang.org/x/sys/unix"
)

var flow = map[string]func(*terminal){
	"stop and start": func(t *terminal) {
		t.try(ctrlS + "typed")
		say("stopped", tryWrite(t.replica, "x"), poll(t.replica))
		t.try(ctrlQ)
		say("started", tryWrite(t.replica, "x"), poll(t.replica))
	},
	"a write waits": func(t *terminal) {
		t.try(ctrlS)
		fd := t.open(0)
		defer unix.Close(fd)
		result := later(func() string { return tryWrite(fd, "held") })
		t.show()
		write(t.master, ctrlQ)
		say("wrote", result(), t.awaitScreen("held"))
	},
	"what else starts it": func(t *terminal) {
		t.try(ctrlS + "a" + ctrlC)
		t.set(func(m *unix.Termios) { m.Iflag |= unix.IXANY })
		t.try(ctrlS + "b")
		t.try(ctrlS)
		t.set(func(m *unix.Termios) { m.Iflag &^= unix.IXON })
		say("without IXON", tryWrite(t.replica, "x"))
		t.try(ctrlS + ctrlQ + "\n")
	},
	"start behind full input": func(t *terminal) {
		t.local(0, unix.ICANON|unix.ECHO)
		t.try(ctrlS)
		t.queue(strings.Repeat("x", 4200), 4095)
		write(t.master, ctrlQ)
		await("output to start", func() bool { return tryWrite(t.replica, "x") == "1" })
		say("read", len(strings.Join(drain(t.replica), "")))
	},
	"tcflow": func(t *terminal) {
		say("off", setInt(t.replica, unix.TCXONC, unix.TCOOFF), tryWrite(t.replica, "x"))
		t.try(ctrlQ)
		say("still off", tryWrite(t.replica, "x"))
		say("on", setInt(t.replica, unix.TCXONC, unix.TCOON), tryWrite(t.replica, "x"))
		say("input", setInt(t.replica, unix.TCXONC, unix.TCIOFF), setInt(t.replica, unix.TCXONC, unix.TCION), setInt(t.replica, unix.TCXONC, 9))
		t.show()
		say("master off", setInt(t.master, unix.TCXONC, unix.TCOOFF), tryWrite(t.master, "x"))
		say("master on", setInt(t.master, unix.TCXONC, unix.TCOON), tryWrite(t.master, "x"))
	},
	"packets": func(t *terminal) {
		check(unix.IoctlSetPointerInt(t.master, unix.TIOCPKT, 1))
		packet := func(after string) {
			drain(t.replica)
			say(after, poll(t.master), read(t.master, 100), read(t.master, 100))
		}
		say("on", getInt(t.master, unix.TIOCGPKT), getInt(t.replica, unix.TIOCGPKT))
		write(t.replica, "text")
		packet("output")
		for _, key := range []string{ctrlS, ctrlQ, ctrlC} {
			write(t.master, key)
			packet("a key")
		}
		for _, queues := range []int{unix.TCIFLUSH, unix.TCOFLUSH, unix.TCIOFLUSH} {
			check(unix.IoctlSetInt(t.replica, unix.TCFLSH, queues))
			packet("a flush")
		}
		for range 2 {
			t.set(func(m *unix.Termios) { m.Iflag ^= unix.IXON })
			packet("IXON")
		}
		t.local(unix.EXTPROC, 0)
		packet("EXTPROC")
	},
}
