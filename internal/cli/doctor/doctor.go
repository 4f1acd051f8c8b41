// Package doctor finds out what this machine can run, and whether an AWS account can be deployed to, by trying each thing.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/docker/go-units"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/mfa"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	awsTimeout = 5 * time.Second
	// lowSpace is about what one ordinary image takes, with its cache and snapshot.
	lowSpace = 2 << 30
)

// Status is how a check came out.
type Status string

const (
	OK      Status = "ok"
	Problem Status = "problem"
	// Skipped is a check that does not apply here, or needs one that has failed.
	Skipped Status = "skipped"
)

// Finding is the outcome of one check.
type Finding struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is set for every problem.
	Fix string `json:"fix,omitempty"`
}

// Report is the outcome of all checks.
type Report struct {
	// Runtimes are those with which a MicroVM has answered, best first.
	Runtimes []string  `json:"runtimes"`
	Checks   []Finding `json:"checks"`
}

type Options struct {
	// Region and Profile are left to the AWS SDK when they are empty.
	Region, Profile string
	// Found is given each finding as it is made.
	Found func(Finding)
}

type check struct {
	name string
	try  func(context.Context) Finding
}

// Run fails only if ctx ends.
func Run(ctx context.Context, options Options) (Report, error) {
	runtimes := []check{{"gvisor", tryGVisor}, {"vm", tryVM}, {"docker", tryDocker}}
	report := Report{Runtimes: []string{}}
	for _, c := range slices.Concat(hostChecks, []check{{"disk space", tryDisk}, {"KVM", tryKVM}}, runtimes, []check{{"AWS credentials", options.tryAWS}}) {
		finding := c.try(ctx)
		if ctx.Err() != nil {
			return report, context.Cause(ctx)
		}
		finding.Name = c.name
		report.Checks = append(report.Checks, finding)
		if finding.Status == OK && slices.ContainsFunc(runtimes, func(r check) bool { return r.name == c.name }) {
			report.Runtimes = append(report.Runtimes, c.name)
		}
		options.Found(finding)
	}
	return report, nil
}

func passed(format string, args ...any) Finding {
	return Finding{Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// problem returns a failed check. sandpit's errors end with a line of advice, so the last line becomes the fix. A message of
// one line gets fallback as its fix.
func problem(message, fallback string) Finding {
	message = strings.TrimSpace(message)
	if last := strings.LastIndexByte(message, '\n'); last >= 0 {
		return Finding{Status: Problem, Detail: message[:last], Fix: message[last+1:]}
	}
	return Finding{Status: Problem, Detail: message, Fix: fallback}
}

func tryDisk(context.Context) Finding {
	const elsewhere = "Set SANDPIT_HOME to a directory on ext4, XFS or Btrfs"
	home, err := state.Open()
	if err != nil {
		return problem(err.Error(), elsewhere)
	}
	available, err := fsutil.Available(string(home))
	if err != nil {
		return problem(err.Error(), elsewhere)
	}
	detail := fmt.Sprintf("%s free in %s", units.BytesSize(float64(available)), home)
	if available < lowSpace {
		return problem("only "+detail, "Free some with `sandpit disk free --all`, or set SANDPIT_HOME to a larger disk")
	}
	if err := tryFiles(string(home)); err != nil {
		return problem(err.Error(), elsewhere)
	}
	return passed("%s", detail)
}

const checkCredentials = "Check them with `aws sts get-caller-identity`, or make some with `aws configure`"

func (o Options) tryAWS(ctx context.Context) Finding {
	const scope = "only commands that act on AWS need them: "
	ctx, cancel := context.WithTimeout(ctx, awsTimeout)
	defer cancel()
	settings, err := account.Load(mfa.WithoutPrompt(ctx), o.Region, o.Profile, nil)
	if err != nil {
		return problem(scope+err.Error(), checkCredentials)
	}
	caller, err := sts.NewFromConfig(settings, func(o *sts.Options) { o.RetryMaxAttempts = 1 }).GetCallerIdentity(ctx, nil)
	switch {
	case err == nil:
		return passed("%s, in %s", aws.ToString(caller.Arn), settings.Region)
	case ctx.Err() != nil:
		return problem(fmt.Sprintf("%snone were confirmed within %s", scope, awsTimeout), checkCredentials)
	}
	return problem(scope+account.Explain(err), checkCredentials)
}
