//go:build linux

package terminals

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (r rig) testExec(t *testing.T) {
	vm := r.launch(t)
	t.Run("at a keyboard", func(t *testing.T) { r.useKeyboard(t, "exec", vm.ID, "--tty", "--", "sh") })
	for name, c := range map[string]struct{ script, input, want string }{
		"a command that redirects everything is not hung up on": {
			"exec </dev/null >/dev/null 2>&1; sleep 0.3; echo lived >/dev/tty", "", "lived\r\n"},
		"the input ends for a shell that starts to edit lines later": {
			"sleep 0.3; exec sh", "echo $((6*7))\n", "42\r\n"},
		"the input stays ended for a shell that comes after its reader": {
			"cat; sleep 0.6; sh; echo $((6*7))", "text\n", "42\r\n"},
		"the input stays ended for a second reader of lines": {
			"cat; cat; echo $((6*7))", "text", "42\r\n"},
		"the terminal is the user's, and in the group tty": {
			"stat -c '%u %g %a' $(tty)", "", "12 5 620\r\n"},
		"a large paste": {
			"wc -l", strings.Repeat("a line of text\n", 20_000), "20000\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			var screen strings.Builder
			result := testkit.Must(vm.Exec(r.ctx, client.Command{
				Args: []string{"sh", "-c", c.script}, TTY: &client.TerminalSize{Columns: 80, Rows: 24},
				Stdin: strings.NewReader(c.input), Stdout: &screen, User: "12:34", Timeout: timeout,
			}))(t)
			if testkit.Contains(t, screen.String(), c.want); result.ExitCode != 0 {
				t.Errorf("it ended with %+v", result)
			}
		})
	}
}

func (r rig) testShell(t *testing.T) {
	r.useKeyboard(t, "shell", r.launch(t).ID)
}

// useKeyboard runs a command of sandpit's that gives a shell, on a terminal of the host's, as a person would.
func (r rig) useKeyboard(t *testing.T, args ...string) {
	master, replica := openTerminal(t)
	resize := func(rows, columns uint16) {
		testkit.Check(t, unix.IoctlSetWinsize(int(replica.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
	}
	settings := func() unix.Termios { return *testkit.Must(unix.IoctlGetTermios(int(replica.Fd()), unix.TCGETS))(t) }
	before := settings()
	resize(30, 100)
	cmd := r.project.Command(r.ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = replica, replica, replica
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testkit.Check(t, cmd.Start())
	screen := testkit.Watch(t, master)
	press := func(keys, answer string) {
		t.Helper()
		testkit.Must(io.WriteString(master, keys))(t)
		screen.Await(answer)
	}

	testkit.Eventually(t, "the keyboard is raw", func() bool { return settings().Lflag&unix.ICANON == 0 })
	press("stty size\r", "30 100\r\n")
	resize(40, 120)
	press(`until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; echo resized $((1+1))`+"\r", "resized 2")
	press("sh -c 'echo job $((1+2)); exec cat'\r", "job 3")
	press("\x1a", "Stopped")
	press("bg; until jobs >/tmp/jobs; grep 'tty input' /tmp/jobs; do sleep 0.05; done; echo held $((1+3))\r", "held 4")
	press("kill -9 %1; sh -c 'echo job $((1+4)); exec sleep 3600'; echo status $?\r", "job 5")
	press("\x03", "^C")
	press("stty raw; echo raw $((1+5)); head -c 3 | od -An -tx1; stty sane; echo sane $((1+6))\r", "raw 6")
	press("\x03\x1a\x1c", "03 1a 1c")
	screen.Await("sane 7")
	press("echo last $((1+7)); exit\r", "last 8")
	testkit.Check(t, cmd.Wait())
	if after := settings(); after != before {
		t.Errorf("the host's terminal was left as %+v, and had been %+v", after, before)
	}
}

func openTerminal(t *testing.T) (master, replica *os.File) {
	fd := testkit.Must(unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(t)
	master = os.NewFile(uintptr(fd), "master")
	t.Cleanup(func() { master.Close() })
	testkit.Check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	path := fmt.Sprint("/dev/pts/", testkit.Must(unix.IoctlGetUint32(fd, unix.TIOCGPTN))(t))
	replica = testkit.Must(os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { replica.Close() })
	return master, replica
}
