//go:build linux

package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// puppet is another process, with the terminal as its stdin. It takes a line of orders at a time and answers with one.
type puppet struct {
	name    string
	pid     int
	process *os.Process
	conn    net.Conn
	answers *bufio.Scanner
}

var stage = sync.OnceValue(func() *net.UnixListener {
	return must(net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprint("@terminal-scenarios-", os.Getpid())}))
})

func startPuppet(address string, stdin *os.File, attributes syscall.SysProcAttr) error {
	cmd := exec.Command(must(os.Executable()), "puppet", address)
	cmd.Stdin, cmd.SysProcAttr = stdin, &attributes
	return cmd.Start()
}

// session starts the leader of a new one, which the terminal controls if asked to.
func (t *terminal) session(name string, controlled bool) *puppet {
	stdin := os.NewFile(uintptr(t.open(0)), "replica")
	defer stdin.Close()
	check(startPuppet(stage().Addr().String(), stdin, syscall.SysProcAttr{Setsid: true, Setctty: controlled}))
	return t.greet(name)
}

// job has a puppet start another, in a background group of its own.
func (t *terminal) job(parent *puppet, name string) *puppet {
	parent.ask("job")
	return t.greet(name)
}

func (t *terminal) greet(name string) *puppet {
	check(stage().SetDeadline(time.Now().Add(timeout)))
	p := &puppet{name: name, conn: must(stage().Accept())}
	p.answers = bufio.NewScanner(p.conn)
	p.pid = must(strconv.Atoi(p.answer()))
	p.process = must(os.FindProcess(p.pid))
	t.puppets = append(t.puppets, p)
	return p
}

func (p *puppet) send(order ...any) { must(fmt.Fprintln(p.conn, order...)) }

func (p *puppet) answer() string {
	check(p.conn.SetReadDeadline(time.Now().Add(timeout)))
	if !p.answers.Scan() {
		check(p.answers.Err())
		return "gone"
	}
	return p.answers.Text()
}

func (p *puppet) ask(order ...any) string {
	p.send(order...)
	return p.answer()
}

// do prints the answer to an order. An argument may be a puppet, which stands for its id.
func (t *terminal) do(p *puppet, verb string, arguments ...any) {
	order, label := []any{verb}, p.name+" "+verb
	for _, argument := range arguments {
		if other, ok := argument.(*puppet); ok {
			order, label = append(order, other.pid), label+" "+other.name
		} else {
			order = append(order, argument)
		}
	}
	say(label, t.named(p.ask(order...)))
}

// named replaces a puppet's id with its name.
func (t *terminal) named(text string) string {
	for _, p := range t.puppets {
		if text == strconv.Itoa(p.pid) {
			return p.name
		}
	}
	return text
}

// exit returns once one of our own children has exited.
func (p *puppet) exit() {
	p.send("exit")
	must(p.process.Wait())
}

func (p *puppet) end() {
	_ = p.process.Kill()    // it may have exited
	_, _ = p.process.Wait() // it may be another's child
	p.conn.Close()
}

// obey is a puppet's main.
func obey(address string) {
	conn := must(net.Dial("unix", address))
	must(fmt.Fprintln(conn, os.Getpid()))
	for orders := bufio.NewScanner(conn); orders.Scan(); {
		words := strings.Fields(orders.Text())
		must(fmt.Fprintln(conn, perform(address, words[0], words[1:])))
	}
}

var caught = make(chan os.Signal, 64)

func perform(address, verb string, arguments []string) string {
	number := func() int { return must(strconv.Atoi(arguments[0])) }
	switch verb {
	case "job":
		return errorName(startPuppet(address, os.Stdin, syscall.SysProcAttr{Setpgid: true}))
	case "exit":
		os.Exit(0)
	case "wait":
		return describeChange(number())
	case "catch":
		for _, name := range arguments {
			signal.Notify(caught, unix.SignalNum(name))
		}
	case "ignore":
		signal.Ignore(unix.SignalNum(arguments[0]))
	case "signals":
		return fmt.Sprint(takeSignals(number()))
	case "read":
		return read(0, 100)
	case "write":
		return tryWrite(0, "text")
	case "tcsetattr":
		return errorName(unix.IoctlSetTermios(0, unix.TCSETS, must(unix.IoctlGetTermios(0, unix.TCGETS))))
	case "async":
		must(unix.FcntlInt(0, unix.F_SETOWN, os.Getpid()))
		return outcome(unix.FcntlInt(0, unix.F_SETFL, unix.O_ASYNC))
	case "tcflush":
		return setInt(0, unix.TCFLSH, unix.TCIFLUSH)
	case "tcgetpgrp":
		return getInt(0, unix.TIOCGPGRP)
	case "tcgetsid":
		return getInt(0, unix.TIOCGSID)
	case "tcsetpgrp":
		return errorName(unix.IoctlSetPointerInt(0, unix.TIOCSPGRP, number()))
	case "acquire":
		return setInt(0, unix.TIOCSCTTY, 0)
	case "release":
		return setInt(0, unix.TIOCNOTTY, 0)
	case "open": // and print to it
		fd, err := unix.Open(arguments[0], must(strconv.Atoi(arguments[1]))|unix.O_CLOEXEC, 0)
		if err != nil {
			return errorName(err)
		}
		return tryWrite(fd, "opened")
	default:
		return "no such order"
	}
	return "ok"
}

// takeSignals waits for that many, and names all that came.
func takeSignals(expected int) (names []string) {
	for deadline := time.Now().Add(timeout / 2); len(caught) < expected && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	for linger(); len(caught) > 0; {
		names = append(names, unix.SignalName((<-caught).(unix.Signal)))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func describeChange(child int) string {
	var status unix.WaitStatus
	for err := error(unix.EINTR); err == unix.EINTR; {
		_, err = unix.Wait4(child, &status, unix.WUNTRACED, nil)
	}
	switch {
	case status.Stopped():
		return "stopped by " + unix.SignalName(status.StopSignal())
	case status.Signaled():
		return "killed by " + unix.SignalName(status.Signal())
	}
	return "exited"
}
