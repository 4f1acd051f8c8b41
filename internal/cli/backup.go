package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/serve/backup"
	"github.com/sandpit/sandpit/internal/state"
)

// exitIncomplete is the exit code of a backup that was written, but lacks something.
const exitIncomplete = 3

// refuseInFleet keeps an empty archive from passing for a fleet's backup.
func refuseInFleet(cmd *cobra.Command, _ []string) error {
	if os.Getenv(databaseVariable) == "" {
		return nil
	}
	return fmt.Errorf("`sandpit %s` is for one server, and %s names a fleet\nBack up a fleet's database and bucket with their own tools", cmd.Name(), databaseVariable)
}

func newBackup(a *app) *cobra.Command {
	var (
		options       backup.Options
		force, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the state of this machine's `sandpit serve` into one archive",
		Long: `The archive is a tar file with the server's keys, images and MicroVMs, but not its
logs. It holds every secret of the server, so keep it private. With - for FILE it
goes to standard output, and the summary to standard error.

Run this with the server's SANDPIT_HOME, as its user or as root. The server may be
running. Each running MicroVM is paused for a moment, as in a fork, and is suspended
after a restore.

The exit code is 3 if the archive was written but something could not be copied.`,
		Example: `  sudo SANDPIT_HOME=/var/lib/sandpit sandpit backup /backups/sandpit.tar
  sandpit backup --skip-running - | zstd > sandpit.tar.zst`,
		Args:    oneName("file", "sandpit.tar"),
		PreRunE: refuseInFleet,
		RunE: func(cmd *cobra.Command, args []string) error {
			home, err := state.Locate()
			if err != nil {
				return err
			}
			var summary backup.Summary
			report := *a
			switch file := args[0]; {
			case options.Timeout <= 0:
				return fmt.Errorf("--timeout %s: give a time above zero, such as 10m", options.Timeout)
			case file != "-":
				summary, err = backup.WriteFile(cmd.Context(), home, file, force, options)
			case isTerminal(a.Out):
				return errors.New("standard output is a terminal\nName a file, or send the archive to a pipe")
			default:
				summary, err = backup.Write(cmd.Context(), home, a.Out, options)
				report.Out = a.Err
			}
			if err != nil {
				return adviseOnPermission(fmt.Errorf("no backup was made: %w", err))
			}
			err = report.printSummary("Backed up", summary, summary, asJSON)
			if err == nil && !summary.Complete() {
				err = &exitError{exitIncomplete, errors.New("the backup was written and can be restored, but lacks what is named above")}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&force, "force", false, "replace FILE if it exists")
	flags.BoolVar(&options.SkipRunning, "skip-running", false, "leave running MicroVMs out of the backup, so that none is paused")
	flags.DurationVar(&options.Timeout, "timeout", backup.DefaultTimeout, "leave out a MicroVM that cannot be copied within this `time`")
	flags.BoolVar(&asJSON, "json", false, "print the summary as JSON")
	return cmd
}

func newRestore(a *app) *cobra.Command {
	var (
		options       backup.RestoreOptions
		check, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a server's state back from an archive of `sandpit backup`",
		Long: `Restore fills SANDPIT_HOME with all of the archive, or with none of it. It deletes
nothing, so it refuses a directory that has keys, or whose server is running or has
been used. With - for FILE it reads standard input.

Run as root, it gives the files to the owner of SANDPIT_HOME. Each MicroVM gets the
time that it had left when the backup was made.`,
		Example: `  sudo SANDPIT_HOME=/var/lib/sandpit sandpit restore /backups/sandpit.tar
  zstd -dc sandpit.tar.zst | sandpit restore --check -`,
		Args:    oneName("file", "sandpit.tar"),
		PreRunE: refuseInFleet,
		RunE: func(cmd *cobra.Command, args []string) error {
			in, err := a.openArchive(args[0])
			if err != nil {
				return err
			}
			defer in.Close()
			if check {
				summary, err := backup.Check(cmd.Context(), in)
				if err != nil {
					return err
				}
				return a.printSummary("The backup is intact, and holds", summary, summary, asJSON)
			}
			home, err := state.Locate()
			if err != nil {
				return err
			}
			restored, err := backup.Restore(cmd.Context(), home, in, options)
			if err != nil {
				return adviseOnPermission(fmt.Errorf("nothing was restored: %w", err))
			}
			err = a.printSummary("Restored", restored.Summary, restored, asJSON)
			a.noteNextSteps(home, restored)
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&check, "check", false, "only read the archive, and say whether it is intact")
	flags.BoolVar(&options.KeepDeadlines, "keep-deadlines", false, "count the time since the backup towards MicroVMs' lifetimes and idle policies")
	flags.BoolVar(&asJSON, "json", false, "print the summary as JSON")
	return cmd
}

func (a *app) openArchive(name string) (io.ReadCloser, error) {
	if name != "-" {
		return os.Open(name)
	}
	if isTerminal(a.In) {
		return nil, errors.New("standard input is a terminal\nName a file, or send the archive through a pipe")
	}
	return io.NopCloser(a.In), nil
}

func adviseOnPermission(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w\nRun this as the server's user, or as root", err)
	}
	return err
}

// printSummary prints result if asJSON is set.
func (a *app) printSummary(verb string, s backup.Summary, result any, asJSON bool) error {
	for _, left := range s.LeftOut {
		a.note("Left out %s: %s", left.Name, left.Reason)
	}
	if asJSON {
		return a.printJSON(result)
	}
	_, err := fmt.Fprintf(a.Out, "%s %s, %s with %s, and %s, as of %s (%s).\n", verb,
		countOf(s.AccessKeys, "access key"), countOf(s.Images, "image"), countOf(s.Versions, "built version"), countOf(s.MicroVMs, "MicroVM"),
		s.CreatedAt.Format(time.RFC3339), byteSize(s.Bytes))
	return asOutputError(err)
}

func countOf(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func (a *app) noteNextSteps(home state.Home, restored backup.Restored) {
	if restored.SetAside != "" {
		a.note("The files of a server that was never used were moved to %s, which you can delete.", restored.SetAside)
	}
	if restored.Architecture != runtime.GOARCH {
		a.note("The backup is from an %s machine, so its MicroVMs cannot run on this one. Deploy its images again with --force.", restored.Architecture)
	}
	a.note("Start `sandpit serve` as the owner of %s, with the same --runtime and --domain as before.", home)
	if restored.RootOwns {
		a.note("That is root. If the server runs as another user, first run: chown -R USER: %s", home)
	}
}
