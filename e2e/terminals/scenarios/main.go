//go:build linux

// Command scenarios tries pseudo-terminals in many small ways, and prints what it sees.
// It judges nothing: its output in a guest must equal its output on Linux.
//
// Linux handles what is typed a moment later, on another thread. So a scenario either waits for
// what it expects, or reads until nothing is left, which makes Linux catch up first.
package main

import (
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// timeout guards against a hang, and measures nothing.
const timeout = 20 * time.Second

// groups are named by the one argument. Each scenario is given a new terminal.
var groups = map[string]map[string]func(*terminal){
	"editing":  editing,
	"reading":  reading,
	"flow":     flow,
	"settings": settings,
	"closing":  closing,
	"jobs":     jobs,
	"random":   random(),
	"chaos":    chaos,
	"snapshot": {"all": snapshot},
}

func main() {
	switch {
	case len(os.Args) == 3 && os.Args[1] == "puppet":
		obey(os.Args[2])
	case len(os.Args) == 2 && groups[os.Args[1]] != nil:
		// Under nohup these are ignored, which puppets would inherit. A handler they do not.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT)
		group := groups[os.Args[1]]
		for _, name := range slices.Sorted(maps.Keys(group)) {
			fmt.Println("==", name)
			run(group[name])
		}
	default:
		fmt.Fprintln(os.Stderr, "name one of", slices.Sorted(maps.Keys(groups)))
		os.Exit(2)
	}
}

// run prints a scenario's failure, so that the others still run.
func run(scenario func(*terminal)) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Println("FAILED:", failure)
		}
	}()
	t := openTerminal()
	defer t.close()
	scenario(t)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func await(what string, happened func() bool) {
	for deadline := time.Now().Add(timeout); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			panic("gave up waiting for " + what)
		}
	}
}

// linger gives what should not happen some time to happen. On a busy machine it can miss a fault, but not invent one.
func linger() { time.Sleep(50 * time.Millisecond) }

func say(what string, seen ...any) { fmt.Println(append([]any{what + ":"}, seen...)...) }
