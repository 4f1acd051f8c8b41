//go:build linux

package main

import (
	"math/rand/v2"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// chaos makes calls in no sensible order. Their results vary, so it shows only that the kernel lives on.
var chaos = map[string]func(*terminal){
	"random calls from several threads": func(*terminal) {
		const rounds, threads, calls = 5, 4, 500
		for round := range uint64(rounds) {
			t := openTerminal()
			leader := t.session("leader", true)
			leader.ask("catch SIGINT SIGQUIT SIGTSTP")
			var callers sync.WaitGroup
			for thread := range uint64(threads) {
				callers.Go(func() {
					dice := rand.New(rand.NewPCG(round, thread))
					for range calls {
						t.randomCall(dice)
					}
				})
			}
			callers.Wait()
			t.close()
		}
		t := openTerminal()
		defer t.close()
		t.try("still works\n")
	},
	"typing that no one reads or watches": func(t *terminal) {
		for _, keys := range []string{"x", "\t" + erase, "abc" + ctrlR + ctrlU, ctrlS + "\x01"} {
			flood := make([]byte, 256<<10)
			for i := range flood {
				flood[i] = keys[i%len(keys)]
			}
			_, _ = unix.Write(t.master, flood) // how much is taken varies
		}
		say("what is kept is bounded", waiting(t.master) < 128<<10, waiting(t.replica) < 128<<10)
	},
}

func (t *terminal) randomCall(dice *rand.Rand) {
	fd := []int{t.master, t.replica}[dice.IntN(2)]
	data := make([]byte, 1<<dice.IntN(14))
	highest := []int{32, 256}[dice.IntN(2)]
	for i := range data {
		data[i] = byte(dice.IntN(highest))
	}
	switch dice.IntN(12) {
	case 0:
		m := unix.Termios{Iflag: dice.Uint32(), Oflag: dice.Uint32(), Cflag: dice.Uint32(), Lflag: dice.Uint32()}
		copy(m.Cc[:], data)
		_ = unix.IoctlSetTermios(fd, []uint{unix.TCSETS, unix.TCSETSF, unix.TCSETS2}[dice.IntN(3)], &m)
	case 1:
		setInt(fd, []uint{unix.TCFLSH, unix.TCXONC}[dice.IntN(2)], dice.IntN(5)-1)
	case 2:
		requests := []uint{unix.TIOCPKT, unix.TIOCINQ, unix.TIOCSWINSZ, unix.TIOCGPGRP, unix.TIOCSPGRP, unix.TIOCGSID}
		argument := dice.Uint64N(3)
		ioctlAt(fd, requests[dice.IntN(len(requests))], unsafe.Pointer(&argument))
	case 3:
		poll(fd)
	case 4, 5, 6, 7:
		_, _ = unix.Read(fd, data)
	default:
		_, _ = unix.Write(fd, data)
	}
}
