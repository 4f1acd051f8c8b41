//go:build linux

package main

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

var settings = map[string]func(*terminal){
	"defaults": func(t *terminal) {
		fmt.Printf("%+v\n", *t.termios())
		fmt.Printf("%+v\n", *must(unix.IoctlGetTermios(t.replica, unix.TCGETS)))
		say("size", *must(unix.IoctlGetWinsize(t.replica, unix.TIOCGWINSZ)))
	},
	"speeds and sizes of byte": func(t *terminal) {
		for _, flags := range []uint32{unix.B9600 | unix.CS7 | unix.PARENB, unix.B115200 | unix.B300<<unix.IBSHIFT, unix.BOTHER | unix.CRTSCTS, unix.B0} {
			t.set(func(m *unix.Termios) { m.Cflag, m.Ispeed, m.Ospeed = flags, 123, 456 })
			m := t.termios()
			fmt.Printf("%#o %d %d\n", m.Cflag, m.Ispeed, m.Ospeed)
		}
	},
	"size": func(t *terminal) {
		check(unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, &unix.Winsize{Row: 1, Col: 2, Xpixel: 3, Ypixel: 4}))
		say("size", *must(unix.IoctlGetWinsize(t.replica, unix.TIOCGWINSZ)))
	},
	"questions": func(t *terminal) {
		for _, request := range []uint{unix.TIOCGETD, unix.TIOCOUTQ, unix.TIOCGEXCL, unix.TIOCGPTLCK, unix.TIOCGPGRP, unix.TIOCGSID, unix.TIOCMGET} {
			fmt.Printf("%#x: master %s, replica %s\n", request, getInt(t.master, request), getInt(t.replica, request))
		}
		say("number of a replica", getInt(t.replica, unix.TIOCGPTN))
		var stat unix.Stat_t
		check(unix.Fstat(t.replica, &stat))
		say("device", getInt(t.replica, unix.TIOCGDEV) == fmt.Sprint(stat.Rdev), unix.Major(stat.Rdev))
	},
	"orders": func(t *terminal) {
		for _, request := range []uint{unix.TCSBRK, unix.TCSBRKP, unix.TIOCSBRK, unix.TIOCCBRK, unix.TIOCNOTTY, unix.TIOCSIG} {
			fmt.Printf("%#x: master %s, replica %s\n", request, setInt(t.master, request, 1), setInt(t.replica, request, 1))
		}
		say("discipline", errorName(unix.IoctlSetPointerInt(t.replica, unix.TIOCSETD, 0)))
		say("exclusive", setInt(t.replica, unix.TIOCEXCL, 0), getInt(t.replica, unix.TIOCGEXCL))
		say("shared", setInt(t.replica, unix.TIOCNXCL, 0), getInt(t.replica, unix.TIOCGEXCL))
		say("seek", outcome(unix.Seek(t.replica, 0, 0)), "sync", errorName(unix.Fsync(t.replica)))
	},
	"bad addresses": func(t *terminal) {
		page := must(unix.Mmap(-1, 0, 4096, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
		defer func() { check(unix.Munmap(page)) }()
		for _, request := range []uint{unix.TCGETS, unix.TCSETS, unix.TCSETSF2, unix.TIOCGWINSZ, unix.TIOCSWINSZ, unix.TIOCINQ, unix.TIOCPKT} {
			say("ioctl", ioctlAt(t.master, request, unsafe.Pointer(&page[0])))
		}
		say("write", outcome(unix.Write(t.master, page)), outcome(unix.Write(t.replica, page)))
		t.try("still works\n")
	},
	"lock": func(*terminal) {
		master, path := openMaster()
		defer unix.Close(master)
		_, err := unix.Open(path, openFlags, 0)
		say("locked", getInt(master, unix.TIOCGPTLCK), errorName(err), poll(master), read(master, 1))
	},
	"peer": func(t *terminal) {
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.master), unix.TIOCGPTPEER, openFlags|unix.O_NONBLOCK)
		if errno != 0 {
			panic(errno)
		}
		closeEnd(&t.replica)
		t.replica = int(peer)
		t.try("hello\n")
	},
}

var closing = map[string]func(*terminal){
	"the replica": func(t *terminal) {
		t.local(0, unix.ECHO)
		t.queue("unread\n", 7)
		write(t.replica, "last words")
		closeEnd(&t.replica)
		say("closed", poll(t.master), read(t.master, 100), read(t.master, 100), poll(t.master))
		say("typing", tryWrite(t.master, "late\n"))
		t.replica = t.open(unix.O_NONBLOCK)
		say("opened again", poll(t.master), read(t.master, 100), t.termios().Lflag&unix.ECHO)
		t.show()
	},
	"one of two replicas": func(t *terminal) {
		check(unix.Close(t.open(0)))
		say("master", poll(t.master), read(t.master, 100))
	},
	"the replica during a read": func(t *terminal) {
		check(unix.SetNonblock(t.master, false))
		result := later(func() string { return read(t.master, 100) })
		closeEnd(&t.replica)
		say("read", result())
	},
	"the master": func(t *terminal) {
		t.queue("unread\n", 7)
		closeEnd(&t.master)
		say("replica", poll(t.replica), read(t.replica, 100), tryWrite(t.replica, "x"))
		say("ioctls", outcome(unix.IoctlGetTermios(t.replica, unix.TCGETS)), getInt(t.replica, unix.TIOCINQ), setInt(t.replica, unix.TIOCSPGRP, 0))
		other := openTerminal()
		defer other.close()
		_, err := unix.Open(fmt.Sprint("/proc/self/fd/", t.replica), openFlags, 0)
		say("it does not lead to a new terminal", err != nil)
		other.try("new\n")
	},
	"the master during a read": func(t *terminal) {
		result := t.blockedRead(100)
		closeEnd(&t.master)
		got := result()
		say("it ends", got == "EIO" || got == `""`) // the second if it had not begun to wait
	},
	"the master during a write": func(t *terminal) {
		t.try(ctrlS)
		fd := t.open(0)
		defer unix.Close(fd)
		result := later(func() string { return tryWrite(fd, "held") })
		closeEnd(&t.master)
		say("write", result())
	},
}
