//go:build linux

package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// blockedRead starts a read on a replica that blocks.
func (t *terminal) blockedRead(size int) func() string {
	fd := t.open(0)
	return later(func() string {
		defer unix.Close(fd)
		return read(fd, size)
	})
}

var reading = map[string]func(*terminal){
	"a line at a time": func(t *terminal) {
		t.queue("one\ntwo"+ctrlD+ctrlD+"three\nhalf", 13)
		for _, size := range []int{0, 2, 100, 3, 100, 100, 100} {
			say("read", read(t.replica, size), waiting(t.replica))
		}
	},
	"poll": func(t *terminal) {
		say("idle", poll(t.master), poll(t.replica))
		write(t.master, "half")
		t.awaitScreen("half")
		say("half a line", poll(t.replica), waiting(t.replica))
		write(t.master, ctrlU+ctrlD)
		say("end of file", poll(t.replica), waiting(t.replica), poll(t.master))
		say("read", read(t.replica, 9), poll(t.replica))
	},
	"to raw with input waiting": func(t *terminal) {
		write(t.master, "one\n"+ctrlD+"half")
		t.awaitScreen("half")
		t.raw(1, 0)
		t.show()
	},
	"to lines with input waiting": func(t *terminal) {
		t.raw(1, 0)
		t.queue("one\ntwo", 7)
		t.local(unix.ICANON, 0)
		say("poll", poll(t.replica))
		t.show()
	},
	"to raw during a read": func(t *terminal) {
		t.try("half")
		result := t.blockedRead(100)
		t.raw(1, 0)
		say("read", result())
	},
	"no minimum, no time": func(t *terminal) {
		t.raw(0, 0)
		say("nothing", t.blockedRead(9)(), read(t.replica, 9), poll(t.replica))
		t.queue("abc", 3)
		say("something", t.blockedRead(9)())
	},
	"time only": func(t *terminal) {
		t.raw(0, 1)
		say("nothing", t.blockedRead(9)(), read(t.replica, 9))
		t.raw(0, 255)
		result := t.blockedRead(9)
		write(t.master, "a")
		say("something", result())
	},
	"minimum only": func(t *terminal) {
		t.raw(3, 0)
		t.queue("ab", 2)
		say("too few", poll(t.replica))
		result := t.blockedRead(9)
		write(t.master, "c")
		say("enough", result())
		t.queue("def", 3)
		say("a small buffer", poll(t.replica), t.blockedRead(2)())
		say("without blocking", read(t.replica, 9))
	},
	"minimum and time": func(t *terminal) {
		t.raw(5, 1)
		result := t.blockedRead(9)
		linger()
		linger() // the time starts with the first byte
		write(t.master, "ab")
		say("read", result())
	},
	"flush input": func(t *terminal) {
		for _, request := range []uint{unix.TCSETS, unix.TCSETSW, unix.TCSETSF} {
			write(t.master, "one\nhalf")
			t.awaitScreen("half")
			check(unix.IoctlSetTermios(t.replica, request, t.termios()))
			t.try("\n")
		}
		t.queue("one\n", 4)
		say("tcflush", setInt(t.replica, unix.TCFLSH, unix.TCIFLUSH), setInt(t.replica, unix.TCFLSH, 3))
		t.show()
	},
	"flush on a signal": func(t *terminal) {
		t.queue("one\n", 4)
		t.awaitScreen("\n")
		write(t.master, ctrlC)
		t.awaitScreen("^C")
		t.show()
	},
	"flush output": func(t *terminal) {
		write(t.replica, "delivered")
		await("output", func() bool { return waiting(t.master) == 9 })
		say("by the replica", setInt(t.replica, unix.TCFLSH, unix.TCOFLUSH), waiting(t.master), getInt(t.replica, unix.TIOCOUTQ))
		say("by the master", setInt(t.master, unix.TCFLSH, unix.TCIFLUSH), waiting(t.master))
	},
	"a large paste of lines": func(t *terminal) {
		t.local(0, unix.ECHO)
		stream(&t.master, &t.replica, manyLines(), len(manyLines()))
	},
	"a large raw paste": func(t *terminal) {
		t.raw(1, 0)
		stream(&t.master, &t.replica, manyLines(), len(manyLines()))
	},
	"much output": func(t *terminal) {
		stream(&t.replica, &t.master, manyLines(), len(manyLines())+bytes.Count(manyLines(), []byte("\n")))
	},
	"full": func(t *terminal) {
		t.raw(1, 0)
		for _, ends := range [][2]int{{t.master, t.replica}, {t.replica, t.master}} {
			sent, received := fill(ends[0]), 0
			await("all that was written", func() bool {
				received += len(strings.Join(drain(ends[1]), ""))
				return received == sent
			})
			say("emptied", poll(ends[0]))
		}
	},
	"a write that waits is not split by another": func(t *terminal) {
		const size = 200_000
		t.raw(1, 0)
		var writes []func() string
		for _, letter := range []string{"a", "b"} {
			fd := t.open(0)
			defer unix.Close(fd)
			writes = append(writes, later(func() string { return tryWrite(fd, strings.Repeat(letter, size)) }))
		}
		var shown []byte
		await("both writes", func() bool {
			shown = append(shown, t.screen()...)
			return len(shown) == 2*size
		})
		say("wrote", writes[0](), writes[1](), "runs", len(slices.Compact(shown)))
	},
	"edges": func(t *terminal) {
		poller := must(unix.EpollCreate1(unix.EPOLL_CLOEXEC))
		defer unix.Close(poller)
		check(unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, t.replica, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}))
		for _, keys := range []string{"one\n", ctrlD, "two\n"} {
			write(t.master, keys)
			await("an edge", func() bool {
				n, _ := unix.EpollWait(poller, make([]unix.EpollEvent, 1), 0)
				return n == 1
			})
			t.show()
		}
	},
	"splice": func(t *terminal) {
		var pipe [2]int
		check(unix.Pipe2(pipe[:], unix.O_CLOEXEC))
		defer unix.Close(pipe[0])
		defer unix.Close(pipe[1])
		t.queue("one\n", 4)
		say("in", outcome(unix.Splice(t.replica, nil, pipe[1], nil, 100, 0)))
		say("out", outcome(unix.Splice(pipe[0], nil, t.replica, nil, 100, 0)))
		t.show()
	},
}

func manyLines() (text []byte) {
	for i := range 20000 {
		text = fmt.Appendf(text, "%d %s\n", i, strings.Repeat("x", i%97))
	}
	return text
}

// stream takes over both ends, writes text to one, and prints a digest of what arrives at the other.
func stream(from, to *int, text []byte, arriving int) {
	check(unix.SetNonblock(*from, false))
	writer, reader := os.NewFile(uintptr(*from), "from"), os.NewFile(uintptr(*to), "to") // the reader is in Go's poller
	*from, *to = -1, -1
	defer writer.Close()
	defer reader.Close()
	wrote := later(func() string { return outcome(writer.Write(text)) })
	digest := sha256.New()
	say("read", later(func() string { return outcome(io.CopyN(digest, reader, int64(arriving))) })(), "of", wrote())
	fmt.Printf("%x\n", digest.Sum(nil))
}

// fill writes until there is no room, and returns how much that took.
func fill(fd int) (sent int) {
	const unbounded = 1 << 20
	for block := bytes.Repeat([]byte("x"), 1000); sent < unbounded; {
		n, err := unix.Write(fd, block)
		if err == unix.EAGAIN {
			return sent
		}
		sent += must(n, err)
	}
	panic("it never fills")
}
