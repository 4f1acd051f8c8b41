//go:build linux

package agent

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// lastOutputTimeout is how long a terminal is still read after its shell has
// exited. A job left in the background may hold it open for ever.
const lastOutputTimeout = 500 * time.Millisecond

// shell runs a shell on a new terminal, until it exits or the host hangs up.
func (a *agent) shell(host io.Writer, input *bufio.Reader, settings guest.Shell) error {
	terminal, err := openTerminal()
	if err != nil {
		return err
	}
	defer closeAll(terminal.master, terminal.replica)
	shell, err := a.startShell(terminal, settings)
	if err != nil {
		return err
	}
	defer a.children.signal(shell, unix.SIGHUP)
	go func() {
		<-shell.ended
		terminal.replica.Close()
		_ = terminal.master.SetReadDeadline(time.Now().Add(lastOutputTimeout))
	}()

	if guest.WriteMessage(host, guest.Reply{}) == nil {
		go typeInto(terminal, input)
		// The copy ends in an error, whichever side leaves. The deadline may have passed only because the host is slow.
		if _, err := io.Copy(host, terminal.master); errors.Is(err, os.ErrDeadlineExceeded) {
			drain(terminal.master, make([]byte, 32<<10), func(text []byte) { _, _ = host.Write(text) })
		}
	}
	return nil
}

// startShell gives the shell the app's environment and capabilities, with AWS's prompt.
func (a *agent) startShell(terminal *terminal, settings guest.Shell) (*child, error) {
	if !bounded.IsClosed(a.started) {
		return nil, errNotStarted
	}
	shell := a.commandDefaults()
	shell.User = cmp.Or(settings.User, "0")
	shell.Env = slices.Concat(shell.Env, []string{"TERM=xterm", `PS1=λ $ `}, settings.Env)
	shell.Args = []string{"/bin/sh"}
	if _, err := os.Stat("/bin/bash"); err == nil {
		shell.Args = []string{"/bin/bash", "--norc"} // a distribution's bashrc would replace the prompt
	} else if _, err := os.Stat("/bin/sh"); err != nil {
		return nil, errors.New("the image has neither /bin/bash nor /bin/sh")
	}
	program, err := resolve(shell)
	if err != nil {
		return nil, err
	}
	_ = terminal.replica.Chown(int(program.owner.Uid), -1) // if this fails, the shell only cannot reopen its terminal
	return a.children.start(program, terminal.stdio(), syscall.SysProcAttr{Setsid: true, Setctty: true})
}

// typeInto closes the terminal when the host hangs up.
func typeInto(terminal *terminal, input *bufio.Reader) {
	defer terminal.master.Close()
	for {
		var next guest.TerminalInput
		if guest.ReadMessage(input, maxRequestBytes, &next) != nil {
			return
		}
		if next.Size != nil {
			terminal.resize(*next.Size)
		} else {
			_, _ = terminal.master.Write(next.Keys) // if the shell has exited, its last output is still wanted
		}
	}
}
