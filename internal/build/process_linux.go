package build

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/build/child"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
)

// crashReportBytes is how much of the child's standard error is kept.
const crashReportBytes = 4 << 10

// A childProcess is the builder's child, with our ends of its standard streams.
type childProcess struct {
	*os.Process
	stdin, stdout, stderr *os.File
	streams               process.Files
}

// runChild returns when the child and everything in its namespaces is gone.
func runChild(ctx context.Context, job child.Job, sessionEnd *os.File, req Request) (child.Result, error) {
	var p childProcess
	defer p.streams.Close()
	if err := p.start(sessionEnd, req.Group); err != nil {
		return child.Result{}, err
	}
	// BuildKit's state survives a kill at any moment, and the next build cleans it up.
	defer context.AfterFunc(ctx, func() { _ = p.Kill() })()
	crashReport := make(chan string, 1)
	go func() {
		report, _ := io.ReadAll(io.LimitReader(p.stderr, crashReportBytes))
		_, _ = io.Copy(io.Discard, p.stderr)
		crashReport <- strings.TrimSpace(string(report))
	}()

	outcome, exchangeErr := p.exchange(job, req.Progress)
	p.stdin.Close()
	state, err := p.Wait()
	switch {
	case ctx.Err() != nil:
		return child.Result{}, context.Cause(ctx)
	case err != nil:
		return child.Result{}, err
	case exchangeErr != nil:
		return child.Result{}, fmt.Errorf("the builder stopped unexpectedly (%v): %w\n%s", state, exchangeErr, <-crashReport)
	case outcome.MountErrno != 0:
		return child.Result{}, userns.ExplainNamespaceFailure(os.NewSyscallError("mount", unix.Errno(outcome.MountErrno)))
	case outcome.Failure != "":
		return child.Result{}, errors.New(outcome.Failure)
	}
	return outcome.Result, nil
}

func (p *childProcess) start(sessionEnd *os.File, group Group) (err error) {
	var theirs process.Files
	defer theirs.Close()
	pipe := func(readers, writers *process.Files) (*os.File, *os.File) {
		reader, writer, err := os.Pipe()
		return readers.Add(reader, err), writers.Add(writer, nil)
	}
	var stdin, stdout, stderr *os.File
	stdin, p.stdin = pipe(&theirs, &p.streams)
	p.stdout, stdout = pipe(&p.streams, &theirs)
	p.stderr, stderr = pipe(&p.streams, &theirs)
	if err := errors.Join(theirs.Err, p.streams.Err); err != nil {
		return err
	}
	command := userns.Command{
		Args:       []string{child.Name},
		Namespaces: unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Files:      []*os.File{stdin, stdout, stderr, sessionEnd},
	}
	if group != nil {
		command.Confine = group.Start
	}
	p.Process, err = command.Start()
	return userns.ExplainNamespaceFailure(err)
}

func (p *childProcess) exchange(job child.Job, progress func(string)) (*child.Outcome, error) {
	if err := json.NewEncoder(p.stdin).Encode(job); err != nil {
		return nil, err
	}
	events := json.NewDecoder(p.stdout)
	for {
		var event child.Event
		if err := events.Decode(&event); err != nil {
			return nil, err
		}
		if event.Outcome != nil {
			return event.Outcome, nil
		}
		if progress != nil {
			progress(event.Progress)
		}
	}
}
