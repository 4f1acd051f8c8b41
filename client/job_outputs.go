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
func (vm *MicroVM) copyOutputs(ctx context.Context, job Job, inputs *jobInputs, result *JobResult) {
	for _, given := range job.Outputs {
		name := outputName(given)
		archive, err := vm.openBody(ctx, "/archive", cmp.Or(job.Command.Dir, ".")+"/"+name)
		if err == nil {
			err = job.unpackOutput(bufio.NewReaderSize(archive, copyBufferBytes), name, inputs, result)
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
func (j Job) unpackOutput(archive io.Reader, name string, inputs *jobInputs, result *JobResult) error {
	excluded, err := j.excludedBelow(name)
	if err != nil {
		return err
	}
	top := tree.TopName(name)
	return tree.Options{Exclude: excluded, SafeModes: true}.Unpack(cmp.Or(j.Dir, "."), func(sink tree.Sink) error {
		// The names are checked before they are joined, which would hide a "..".
		return tarball.ReadWhole(archive)(tree.Limited(func(entry tree.Entry, content io.Reader) error {
			below, within := tree.Below(top, entry.Name)
			if !within || entry.Kind == tree.HardLink {
				return fmt.Errorf("the MicroVM sent the %s %q, which was not asked for", entry.Kind, entry.Name)
			}
			entry.Name = path.Join(name, below)
			switch {
			case excluded.Has(entry.Name):
				if name != "." && !excluded.Has(path.Dir(entry.Name)) {
					noteSkipped(&result.Excluded, entry.Name)
				}
				return nil
			case entry.Kind == tree.Symlink && below == ".":
				return errors.New("it is a link; have the command write a file or a directory there")
			case entry.Name == ".": // which lets a read-only directory be written
				return sink(entry, content)
			}
			return inputs.ifChanged(entry, content, func(entry tree.Entry, content io.Reader) error {
				if entry.Kind == tree.Symlink && (!leadsWithin(below, entry.Target) || excluded.Has(path.Join(path.Dir(entry.Name), entry.Target))) {
					noteSkipped(&result.SkippedLinks, entry.Name)
					return nil
				}
				return sink(entry, content)
			})
		}))
	})
}

func outputName(given string) string { return path.Clean(filepath.ToSlash(given)) }

func noteSkipped(names *[]string, name string) {
	if len(*names) < maxSkippedNames {
		*names = append(*names, name)
	}
}

// excludedBelow returns what the command may not write in an output, so that it cannot plant what it was not given, such as a hook in .git.
// To ask for an output that is excluded lifts the patterns that match it.
func (j Job) excludedBelow(output string) (*exclude.List, error) {
	all, err := exclude.New(j.Exclude)
	if err != nil || !all.Has(output) {
		return all, err
	}
	return exclude.New(slices.DeleteFunc(slices.Clone(j.Exclude), func(pattern string) bool {
		one, _ := exclude.New([]string{pattern}) // checked above
		return one.Has(output)
	}))
}

// leadsWithin reports whether a link stays in the output that has it. A ".." after a name is refused, since that name may be a link too.
func leadsWithin(link, target string) bool {
	names := strings.Split(target, "/")
	for len(names) > 0 && (names[0] == ".." || names[0] == ".") {
		names = names[1:]
	}
	end := path.Join(path.Dir(link), target)
	return !path.IsAbs(target) && !strings.ContainsAny(target, `\:`) && !slices.Contains(names, "..") && filepath.IsLocal(end)
}
