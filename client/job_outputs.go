package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
)

// copyOutputs tries every output, whichever fail.
func (vm *MicroVM) copyOutputs(ctx context.Context, job Job, result *JobResult) {
	for _, given := range job.Outputs {
		name := path.Clean(filepath.ToSlash(given))
		archive, err := vm.openBody(ctx, "/archive", cmp.Or(job.Command.Dir, ".")+"/"+name)
		if err == nil {
			var skipped []string
			skipped, err = job.unpackOutput(bufio.NewReaderSize(archive, copyBufferBytes), name)
			result.SkippedLinks = append(result.SkippedLinks, skipped...)
			archive.Close()
		}
		switch {
		case errors.Is(err, ErrNoPath):
			result.OutputErrors = append(result.OutputErrors, sentinelError{fmt.Errorf("the command left no output %s", given), err})
		case err != nil:
			result.OutputErrors = append(result.OutputErrors, fmt.Errorf("copying the output %s: %w", given, err))
		}
	}
}

// unpackOutput writes only at or below name. It unpacks from the top of the job's directory, so that none of the
// output's parents can be a link that an earlier output or job has left.
func (j Job) unpackOutput(archive io.Reader, name string) (skippedLinks []string, err error) {
	var excluded *exclude.List
	if name == "." { // so that a command cannot plant what it was not given, such as a hook in .git
		if excluded, err = exclude.New(j.Exclude); err != nil {
			return nil, err
		}
	}
	top := tree.TopName(name)
	err = tree.Unpack(cmp.Or(j.Dir, "."), nil, func(sink tree.Sink) error {
		// The names are checked before they are joined, which would hide a "..".
		return tarball.ReadWhole(archive)(tree.Limited(func(entry tree.Entry, content io.Reader) error {
			below, within := tree.Below(top, entry.Name)
			switch {
			case !within || entry.Kind == tree.HardLink:
				return fmt.Errorf("the MicroVM sent the %s %q, which was not asked for", entry.Kind, entry.Name)
			case excluded.Has(below):
				return nil
			case entry.Kind == tree.Symlink && below == ".":
				return errors.New("it is a link; have the command write a file or a directory there")
			case entry.Kind == tree.Symlink && !leadsWithin(below, entry.Target, excluded):
				if len(skippedLinks) < maxSkippedLinks {
					skippedLinks = append(skippedLinks, path.Join(name, below))
				}
				return nil
			}
			entry.Name = path.Join(name, below)
			return sink(entry, content)
		}))
	})
	return skippedLinks, err
}

// leadsWithin reports whether a link stays in the output that has it. A ".." after a name is refused, since that name may be a link too.
func leadsWithin(link, target string, excluded *exclude.List) bool {
	names := strings.Split(target, "/")
	for len(names) > 0 && (names[0] == ".." || names[0] == ".") {
		names = names[1:]
	}
	end := path.Join(path.Dir(link), target)
	return !path.IsAbs(target) && !strings.ContainsAny(target, `\:`) && !slices.Contains(names, "..") && filepath.IsLocal(end) && !excluded.Has(end)
}
