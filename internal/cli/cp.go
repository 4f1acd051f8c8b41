package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
)

func newCP(a *app) *cobra.Command {
	var flags targetFlags
	var options client.CopyOptions
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy files into or out of a MicroVM",
		Long: `Cp copies a file or a tree, keeping modes, times, links and empty directories.
One side is ID:PATH, in the MicroVM with that id or name. The other is a path
here, or - for one file's content on stdin or stdout.

If the destination is a directory, or ends with a slash, the copy goes into it.
A source that ends with /. means a directory's contents. Each file replaces
what has its name, even a whole directory. A directory of this machine is kept
as NAME.replaced, unless it is empty or --delete is given. Nothing that comes
out of a MicroVM is written or deleted outside the destination, or through a link.

A pattern is like a line of .dockerignore, and starts from the directory that
is copied: build is at its top, and **/*.log is at any depth.`,
		Example: `  sandpit cp ./src $ID:/work/
  sandpit cp --delete --exclude .git --exclude '**/node_modules' . $ID:/work
  sandpit cp $ID:/work/out/. ./results
  sandpit cp $ID:/etc/hosts -`,
		Args: needs("a source and a destination, one of them as ID:PATH", cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, to := parseLocations(args[0], args[1])
			return asOutputError(a.copyFiles(cmd.Context(), flags, options, from, to))
		},
	}
	flags.register(cmd)
	cmd.Flags().StringArrayVar(&options.Exclude, "exclude", nil, "neither copy nor delete what matches `PATTERN`; may be repeated")
	cmd.Flags().BoolVar(&options.Delete, "delete", false, "delete from the directory's copy what the source does not have")
	cmd.Flags().StringVar(&options.User, "user", "", "give what is copied in to `USER[:GROUP]`, in place of the app's user")
	return cmd
}

// location has no MicroVM if it is on this machine.
type location struct{ microVM, path string }

// parseLocations takes a.b:c for a local file if the other side is plainly in a MicroVM, and otherwise for a MicroVM whose name has a dot.
func parseLocations(source, destination string) (from, to location) {
	from, to = parseLocation(source), parseLocation(destination)
	switch isPlain := func(l location) bool { return l.microVM != "" && !strings.Contains(l.microVM, ".") }; {
	case isPlain(from) && !isPlain(to):
		to = location{path: destination}
	case isPlain(to) && !isPlain(from):
		from = location{path: source}
	}
	return from, to
}

func parseLocation(arg string) location {
	id, path, found := strings.Cut(arg, ":")
	if !found || filepath.VolumeName(arg) != "" || strings.ContainsAny(id, `/\`) || id == "" || id[0] == '.' {
		return location{path: arg}
	}
	if path == "" {
		path = "."
	}
	return location{id, path}
}

func (a *app) copyFiles(ctx context.Context, flags targetFlags, options client.CopyOptions, from, to location) error {
	switch stream := (location{path: "-"}); {
	case (from.microVM == "") == (to.microVM == ""):
		return errors.New("exactly one side must be in a MicroVM, as ID:PATH\nWrite a local name that has a colon as ./NAME")
	case (from == stream || to == stream) && (options.Delete || len(options.Exclude) > 0):
		return errors.New("--exclude and --delete are for a directory, and - is one file's content")
	case to.microVM == "" && options.User != "":
		return errors.New("--user is for a copy into a MicroVM; what comes out belongs to you")
	}
	t, err := a.locateService(ctx, flags.forCommands())
	if err != nil {
		return err
	}
	defer t.close()
	vm, err := t.find(ctx, from.microVM+to.microVM)
	switch {
	case err != nil:
		return err
	case from == location{path: "-"}:
		return vm.WriteFileWith(ctx, to.path, a.In, client.FileOptions{User: options.User})
	case from.microVM == "":
		err = vm.UploadWith(ctx, from.path, to.path, options)
	case to.path != "-":
		options.Renamed = func(from, to string) {
			a.note("Warning: the directory %q was in the way of a file or a link, and is now %q", from, to)
		}
		err = vm.DownloadWith(ctx, from.path, to.path, options)
	default:
		content, err := vm.OpenFile(ctx, from.path)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(a.Out, content)
		return err
	}
	if err != nil {
		return fmt.Errorf("copying %s: %w", from.path, err)
	}
	return nil
}
