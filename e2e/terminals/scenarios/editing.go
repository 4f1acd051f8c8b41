//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"golang.org/x/sys/unix"
)

// typing is a scenario that changes the local flags and types each text.
func typing(on, off uint32, texts ...string) func(*terminal) {
	return func(t *terminal) {
		t.local(on, off)
		for _, text := range texts {
			t.try(text)
		}
	}
}

var editing = map[string]func(*terminal){
	"lines":             typing(0, 0, "one\rtwo\n", "\n", "a\x00b\x1b[A\n"),
	"end of file":       typing(0, 0, ctrlD, "half"+ctrlD+ctrlD, "a"+ctrlD+erase+"b\n"),
	"erase":             typing(0, 0, "abc"+erase+"d\n", erase+"a"+erase+erase+"\n", "\x01"+erase+"\n"),
	"erase a tab":       typing(0, 0, "ab\t"+erase+"\n", "a\x01\tb\t"+erase+erase+erase+"\n"),
	"erase a word":      typing(0, 0, "one two_2  "+ctrlW+"\n", "a/b.c"+ctrlW+ctrlW+"\n"),
	"kill":              typing(0, 0, "wrong"+ctrlU+"right\n", ctrlU+"\n"),
	"kill, no ECHOKE":   typing(0, unix.ECHOKE, "wrong"+ctrlU+"right\n"),
	"no ECHOE":          typing(0, unix.ECHOE, "ab"+erase+"\n"),
	"no ECHOCTL":        typing(0, unix.ECHOCTL, "a\x01"+erase+ctrlC+"\n"),
	"ECHOPRT":           typing(unix.ECHOPRT, 0, "abc"+erase+erase+"d\n"),
	"literal":           typing(0, 0, ctrlV+ctrlC+ctrlV+erase+ctrlV+"\r"+ctrlV+"\n"+ctrlV+ctrlS+"\n"),
	"reprint":           typing(0, 0, "a\x01\tb"+ctrlR+"\n"),
	"no IEXTEN":         typing(0, unix.IEXTEN, "a"+ctrlW+ctrlV+ctrlR+"\n"),
	"password":          typing(0, unix.ECHO, "secres"+erase+"t\r"),
	"password, ECHONL":  typing(unix.ECHONL, unix.ECHO, "secret\r"),
	"signal keys":       typing(0, 0, "a"+ctrlC+"b\n", "a"+ctrlZ+"b\n", "a"+quit+"b\n"),
	"signal, NOFLSH":    typing(unix.NOFLSH, 0, "a"+ctrlC+"b\n"),
	"no ISIG":           typing(0, unix.ISIG, ctrlC+ctrlZ+quit+"\n"),
	"cbreak":            typing(0, unix.ICANON, "a"+erase+ctrlD+ctrlU+ctrlV+"\r\n"+ctrlC),
	"editing by master": typing(unix.EXTPROC, 0, "a"+erase+ctrlC+"\r", ctrlD),
	"tab after a prompt": func(t *terminal) {
		write(t.replica, "name: ")
		t.try("\t" + erase + "\n")
	},
	"UTF-8": func(t *terminal) {
		t.try("é" + erase + "\n")
		t.set(func(m *unix.Termios) { m.Iflag |= unix.IUTF8 })
		t.try("aé世" + erase + "\t" + erase + erase + "\n")
	},
	"other special keys": func(t *terminal) {
		t.set(func(m *unix.Termios) {
			m.Cc[unix.VEOL], m.Cc[unix.VEOL2], m.Cc[unix.VERASE], m.Cc[unix.VINTR] = ';', '|', '\b', 0
		})
		t.try("a;b|cd\b" + erase + ctrlC + "\x00\n")
	},
	"a line too long": func(t *terminal) {
		reads, echo := t.press(strings.Repeat("x", 4090) + "0123456789" + erase + "yz\nnext\n")
		for _, line := range reads {
			fmt.Printf("%d bytes, ending %q\n", len(line), line[max(0, len(line)-12):])
		}
		say("echoed", len(echo))
	},
	"output": func(t *terminal) {
		for _, flags := range []uint32{0, unix.ONLCR, unix.OCRNL, unix.ONOCR, unix.ONLRET | unix.ONOCR, unix.XTABS, unix.OLCUC} {
			t.set(func(m *unix.Termios) { m.Oflag = unix.OPOST | flags })
			write(t.replica, "\r\ra\tbc\b\td\n\r\x1b\té\t\r\n")
			t.show()
		}
	},
}

// random makes scenarios that mix every flag and key. The seeds are fixed.
func random() map[string]func(*terminal) {
	const count, steps = 100, 120
	keys := strings.Split("a b Z _ . \t \t \r \n \x00 \x01 \b \xff \xa9 \xd7 \xdf é 世 ;", " ")
	keys = append(keys, " ", " ", erase, erase, erase, ctrlC, ctrlD, ctrlR, ctrlU, ctrlV, ctrlW, ctrlW, ctrlZ)
	scenarios := map[string]func(*terminal){}
	for seed := range uint64(count) {
		scenarios[fmt.Sprintf("seed %03d", seed)] = func(t *terminal) {
			dice := rand.New(rand.NewPCG(seed, 0))
			for step := range steps {
				switch roll := dice.IntN(40); {
				case step == 0 || roll == 0:
					t.set(func(m *unix.Termios) { shuffleFlags(dice, m) })
					m := t.termios()
					fmt.Printf("iflag %#o, oflag %#o, lflag %#o\n", m.Iflag, m.Oflag, m.Lflag)
					t.show()
				case roll < 4:
					text := keys[dice.IntN(len(keys))] + keys[dice.IntN(len(keys))]
					write(t.replica, text)
					fmt.Printf("printed %q: %q\n", text, t.screen())
				default:
					t.try(keys[dice.IntN(len(keys))])
				}
			}
		}
	}
	return scenarios
}

func shuffleFlags(dice *rand.Rand, m *unix.Termios) {
	pick := func(percent int, flags ...uint32) (picked uint32) {
		for _, flag := range flags {
			if dice.IntN(100) < percent {
				picked |= flag
			}
		}
		return picked
	}
	m.Iflag = pick(60, unix.ICRNL, unix.IUTF8, unix.IXON) | pick(15, unix.INLCR, unix.IGNCR, unix.ISTRIP, unix.IUCLC, unix.PARMRK, unix.IMAXBEL)
	m.Oflag = pick(80, unix.OPOST, unix.ONLCR) | pick(20, unix.OCRNL, unix.ONOCR, unix.ONLRET, unix.OLCUC, unix.XTABS)
	m.Lflag = pick(80, unix.ICANON, unix.ISIG, unix.IEXTEN, unix.ECHO, unix.ECHOE, unix.ECHOK, unix.ECHOKE, unix.ECHOCTL) |
		pick(20, unix.ECHONL, unix.ECHOPRT, unix.NOFLSH) | pick(4, unix.EXTPROC)
	m.Cc[unix.VEOL] = byte(pick(30, ';'))
}
