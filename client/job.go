package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// JobDir is where a [Job]'s Dir is in its MicroVM.
const JobDir = "/sandpit-job"

const (
	defaultLease    = 2 * time.Minute
	maxSkippedNames = 100
)

// Job is one command in a MicroVM of its own.
type Job struct {
	// Launch gains the label sandpit.job or, on AWS, Shell. Under dev and on AWS, the MicroVM gets no AWS credentials unless it has a Role.
	Launch  Launch
	Command Command
	// Dir is copied to [JobDir] for the command's user, and the command starts there. If it is empty, nothing is copied in.
	Dir string
	// Exclude is what to leave out of Dir, as in [CopyOptions].
	Exclude []string
	// Outputs are files and directories below the command's working directory. They are copied back to the same paths
	// below Dir, or else below this process's working directory. The output "." needs a Dir. What the command has not
	// changed is left out. So is what Exclude matches, by any pattern that does not match the output itself.
	Outputs []string
	// Lease is how long the MicroVM may outlast this process, which keeps moving its deadline. It is 2 minutes
	// by default. If it is negative, only the launch's MaxDuration applies. On AWS it is an idle policy, of at least a minute.
	Lease time.Duration
	// BeforeCommand, unless it is nil, is called once Dir has been copied. So is after, once the command has ended.
	BeforeCommand func(*MicroVM) (after func(), err error)
}

// JobResult is how a job's command ended, and what became of its outputs.
type JobResult struct {
	ExecResult
	// OutputErrors has one for each output that was not copied whole. That of a missing one matches [ErrNoPath].
	OutputErrors []error
	// SkippedLinks names the first 100 links that were not copied, since they lead outside their output.
	SkippedLinks []string
	// Excluded names the first 100 paths that Exclude kept from being copied back, in outputs other than ".".
	Excluded []string
}

// Check finds the mistakes that need no server. [Client.RunJob] calls it.
func (j Job) Check() error {
	switch {
	case len(j.Command.Args) == 0:
		return errors.New("a job needs a command")
	case j.Dir == "" && len(j.Exclude) > 0:
		return errors.New("there is something to exclude, but no directory to copy in")
	case j.Dir != "" && j.Command.Dir != "":
		return errors.New("a job's command starts in the copy of its Dir, so it cannot have a Dir of its own")
	case j.Launch.SuspendAtDeadline:
		return errors.New("a job's MicroVM must end, so it cannot have SuspendAtDeadline")
	}
	if info, err := os.Stat(cmp.Or(j.Dir, ".")); err != nil {
		return fmt.Errorf("the job's directory: %w", err)
	} else if !info.IsDir() {
		return fmt.Errorf("%s is a file; give the directory that has it", j.Dir)
	}
	for _, output := range j.Outputs {
		if !filepath.IsLocal(output) {
			return fmt.Errorf("the output %q is not below the working directory; give a relative path, such as report.html", output)
		}
		if outputName(output) == "." && j.Dir == "" {
			return fmt.Errorf("the output %q would be all of the image's working directory, which may be its root; give a directory to copy in, or name the outputs", output)
		}
	}
	_, patternErr := parseExcludes(j.Exclude)
	_, commandErr := j.Command.request(false)
	return cmp.Or(patternErr, commandErr)
}

// RunJob launches a MicroVM, copies Dir in, runs the command, copies the outputs back and terminates the MicroVM.
// An exit code other than 0 is not an error, and nor is a missing output: the result has both.
//
// Outputs are copied however the command ends. If ctx ends, the command is killed, and they get 20 seconds more.
// They are not trusted: nothing is deleted, written through a link, or written outside what was asked for,
// and nothing is made writable by others or closed to its owner.
func (c *Client) RunJob(ctx context.Context, job Job) (result JobResult, err error) {
	if err := job.Check(); err != nil {
		return result, err
	}
	launch, lease := job.Launch, cmp.Or(job.Lease, defaultLease)
	leased := lease > 0 && (launch.MaxDuration == 0 || launch.MaxDuration > lease)
	if c.onAWS(ctx) { // which has no labels, no variables for a launch, and no deadline that can be moved
		job.Command.Env = slices.Concat(launch.Env, job.Command.Env)
		launch.Env, launch.Shell, launch.withoutRole = nil, true, true
		if leased {
			launch.lease, leased = min(max(lease, time.Minute), awsLifetime), false
		}
	} else {
		launch.Labels = map[string]string{}
		maps.Copy(launch.Labels, job.Launch.Labels)
		launch.Labels[wire.JobLabel] = "true"
	}
	if leased {
		launch.MaxDuration = lease
	}
	started := time.Now()
	vm, _, err := c.launch(ctx, launch, false)
	if err != nil {
		return result, err
	}
	defer func() { err = closeAll([]*MicroVM{vm}, err) }()

	withGrace, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		bounded.Sleep(withGrace, cleanupTimeout)
		cancel(fmt.Errorf("it was not done %s after the job was interrupted", cleanupTimeout))
	})()
	if leased {
		go vm.renew(withGrace, lease, started, job.Launch.MaxDuration)
	} else if launch.lease != 0 {
		release, err := vm.throughShell().KeepAwake(ctx)
		if err != nil {
			return result, withSentinel(err)
		}
		defer release()
	}

	// Each call in a MicroVM waits for it to run, so there is no need to poll for that.
	inputs := newJobInputs(job.Outputs)
	if job.Dir != "" {
		job.Command.Dir = JobDir
		if err := vm.upload(ctx, job.Dir+"/.", JobDir+"/", CopyOptions{Exclude: job.Exclude, User: job.Command.User}, inputs.record); err != nil {
			return result, fmt.Errorf("copying %s in: %w", job.Dir, err)
		}
	}
	result.ExecResult, err = vm.execJob(ctx, job)
	if !errors.Is(err, ErrNoProgram) && !errors.Is(err, ErrTerminated) {
		vm.copyOutputs(withGrace, job, inputs, &result)
	}
	return result, err
}

func (vm *MicroVM) execJob(ctx context.Context, job Job) (ExecResult, error) {
	if job.BeforeCommand != nil {
		after, err := job.BeforeCommand(vm)
		if err != nil {
			return ExecResult{}, err
		}
		if after != nil {
			defer after()
		}
	}
	return vm.Exec(ctx, job.Command)
}

// renew keeps the deadline a lease ahead until ctx ends, but within limit of the start unless that is zero.
// Unlike an idle policy, a deadline does not depend on anything that the guest says.
func (vm *MicroVM) renew(ctx context.Context, lease time.Duration, started time.Time, limit time.Duration) {
	interval := lease / 4
	for bounded.Sleep(ctx, interval) {
		ahead := lease
		if limit != 0 {
			ahead = min(lease, limit-time.Since(started))
		}
		attempt, cancel := context.WithTimeout(ctx, interval)
		_, err := vm.Extend(attempt, ahead) // if every try fails, the job does too, for its MicroVM's end
		cancel()
		if err == nil && ahead < lease {
			return
		}
	}
}
