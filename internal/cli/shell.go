package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// resizeInterval is how often the terminal's size is looked at. Windows has no signal for a change.
const resizeInterval = 200 * time.Millisecond

func newShell(a *app) *cobra.Command {
	var flags targetFlags
	var user string
	cmd := &cobra.Command{
		Use:   "shell ID",
		Short: "Open a terminal in a MicroVM",
		Long: `Shell runs bash, or else sh, beside the app. It has the variables of the app and
of the launch. The MicroVM must have been launched with the SHELL_INGRESS
connector, as "sandpit run" does.

As with ssh, what the MicroVM prints reaches your terminal unfiltered. Piped
input is typed as it is, tabs too, and then "exit".`,
		Example: `  sandpit shell $(sandpit run --sandbox agent)`,
		Args:    needs("the id of one MicroVM", cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("user") && user == "" { // as from an unset variable, which must not mean root
				return errors.New("--user is empty; give a user, or leave the flag out to be root")
			}
			vm, err := a.findMicroVM(cmd.Context(), flags, args[0])
			if err != nil {
				return err
			}
			return a.shell(cmd.Context(), vm, user)
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVarP(&user, "user", "u", "", "run as this `user`, or user:group, in place of root; not on AWS")
	return cmd
}

func (a *app) shell(ctx context.Context, vm *client.MicroVM, user string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	shell, err := vm.ShellAs(ctx, user)
	if err != nil {
		return err
	}
	defer shell.Close()

	restore, err := a.rawKeyboard()
	if err != nil {
		return err
	}
	defer restore()
	size := a.terminalSize()
	if err := shell.Resize(size.columns, size.rows); err != nil {
		return err
	}
	go a.followSize(ctx, size, func(size terminalSize) {
		_ = shell.Resize(size.columns, size.rows) // a lost connection shows in the output
	})
	go func() {
		if _, err := io.Copy(shell, a.In); err == nil {
			// A script has ended. Ctrl-D would be lost if it came before the shell was reading.
			_, _ = io.WriteString(shell, "\nexit\n")
		}
	}()
	_, err = shell.WriteTo(a.Out)
	return asOutputError(err)
}

// rawKeyboard passes on each key as it is pressed, if stdin is a terminal.
func (s Streams) rawKeyboard() (restore func(), err error) {
	if !isTerminal(s.In) {
		return func() {}, nil
	}
	fd := int(s.In.(*os.File).Fd())
	previous, err := term.MakeRaw(fd)
	return func() { _ = term.Restore(fd, previous) }, err
}

type terminalSize struct{ columns, rows int }

func (s Streams) terminalSize() terminalSize {
	if screen, ok := s.Out.(*os.File); ok {
		if columns, rows, err := term.GetSize(int(screen.Fd())); err == nil && columns > 0 {
			return terminalSize{columns, rows}
		}
	}
	return terminalSize{80, 24}
}

func (s Streams) followSize(ctx context.Context, size terminalSize, resize func(terminalSize)) {
	for bounded.Sleep(ctx, resizeInterval) {
		if now := s.terminalSize(); now != size {
			size = now
			resize(size)
		}
	}
}
