//go:build linux

package child

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/moby/sys/user"

	"github.com/sandpit/sandpit/internal/build/report"
	"github.com/sandpit/sandpit/internal/build/runstep"
	"github.com/sandpit/sandpit/internal/build/startable"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/util/processor"
)

const idRangeAdvice = "With a single user id, every file of a build must belong to root. For more ids, install the uidmap package " +
	"and give your user an entry in /etc/subuid and /etc/subgid, with a range that nobody else has:\n" +
	"  sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 \"$USER\""

// unmappedID matches the ways in which programs report an id that the namespace lacks.
var unmappedID = regexp.MustCompile(`(?i)(chown|chgrp|owner).*(invalid argument|EINVAL)|invalid argument.*chown`)

// explain describes a failed build: a summary, the Dockerfile's line, the step's last output, and what to do.
func explain(err error, singleID bool) error {
	e := classify(err)
	if singleID && needsMoreIDs(err) {
		e.Advice = idRangeAdvice
		if _, isStep := errors.AsType[*runstep.Failure](err); !isStep {
			e.Summary, e.Detail = "a file needs an owner other than root, but this build has only one user id", e.Summary
		}
	}
	return e.Locate(err)
}

func classify(err error) report.Explanation {
	if failure, ok := errors.AsType[*runstep.Failure](err); ok {
		return explainStep(failure)
	}
	if refusal, ok := errors.AsType[*egress.PullRefusal](err); ok {
		return explainRefusedPull(err, refusal)
	}
	if base, ok := errors.AsType[*baseError](err); ok {
		return explainBase(base)
	}
	if refusal, ok := errors.AsType[rules.Refusal](err); ok {
		e := report.Explanation{Summary: "ADD " + refusal.Error()}
		if !refusal.ByProxy { // a proxy's failures come with their own advice
			e.Advice = "ADD reaches only what a RUN step can. Put the file in the artifact and COPY it instead."
		}
		return e
	}
	if errors.Is(err, errGitSource) {
		return report.Explanation{Summary: errGitSource.Error(), Advice: "Use RUN git clone, or ADD the URL of an archive."}
	}
	e := report.Explain(err)
	if errors.Is(err, user.ErrNoPasswdEntries) || errors.Is(err, user.ErrNoGroupEntries) {
		e.Advice = "Add the user and its group to the image in an earlier step, or give USER numbers."
	}
	return e
}

func explainStep(failure *runstep.Failure) report.Explanation {
	e := report.Explanation{Summary: "RUN failed with " + failure.Error(), Detail: report.LastOutput(failure.Output), Advice: report.StepAdvice(failure.Output)}
	if failure.Mismatch != "" {
		e.Summary, e.Advice = "RUN failed: "+failure.Mismatch, processor.Advice
		return e
	}
	if failure.Err != nil {
		e.Summary = "RUN could not run: " + failure.Error()
		switch {
		case errors.Is(failure, runstep.ErrDisk):
			e.Summary, e.Advice = "RUN failed: "+failure.Error(), "A step may write as much as its sandbox's disk holds. Write less, or free some space with `sandpit disk free`."
		case errors.Is(failure, runstep.ErrKilled):
			e.Summary, e.Advice = "RUN was killed", ""
		case errors.Is(failure, userns.ErrNamespaces):
			e.Summary, e.Advice, _ = strings.Cut(e.Summary, "\n")
		case processor.Suspect(e.Summary):
			e.Advice = processor.Hint
		case strings.Contains(e.Summary, "failed to load"), strings.Contains(e.Summary, "error finding executable"):
			e.Advice = `Check that the program and its loader are in the image. Without /bin/sh, write RUN ["program", "argument"].`
		default:
			e.Advice = "This machine may be unable to run gVisor. Inside a container, start it with --privileged."
		}
	}
	return e
}

func explainRefusedPull(err error, refusal *egress.PullRefusal) report.Explanation {
	subject := "a base image's layer"
	if base, ok := errors.AsType[*baseError](err); ok {
		subject = "base image " + base.name
	}
	e := report.Explanation{Summary: fmt.Sprintf("%s cannot be pulled: %v", subject, refusal), Advice: "Use a registry at another address."}
	if refusal.Flag != "" {
		e.Advice = fmt.Sprintf("Use a public registry, or have the operator start the server with %s. "+
			"The server's --registry-mirror, and registries that its user has run `docker login` for, are open too.", refusal.Flag)
	}
	return e
}

func explainBase(base *baseError) report.Explanation {
	registry, _, _ := strings.Cut(base.name, "/")
	status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](base)
	_, unreachable := errors.AsType[*url.Error](base)
	_, wrongPlatform := errors.AsType[*startable.PlatformError](base)
	say := func(problem, detail, advice string) report.Explanation {
		return report.Explanation{Summary: fmt.Sprintf("base image %s %s", base.name, problem), Detail: detail, Advice: advice}
	}
	switch cause := base.err.Error(); {
	case wrongPlatform:
		return report.Explanation{Summary: base.Error(), Advice: report.PlatformAdvice}
	case strings.Contains(cause, "no match for platform"):
		return say("has no variant for this platform", "", report.PlatformAdvice)
	case errors.Is(base, docker.ErrInvalidAuthorization), strings.Contains(cause, "no basic auth credentials"),
		status.StatusCode == http.StatusUnauthorized, status.StatusCode == http.StatusForbidden:
		return say("was denied by its registry", cause,
			fmt.Sprintf("Check its name. If it is private, run `docker login %s`; sandpit uses Docker's stored logins.", registry))
	case status.StatusCode == http.StatusTooManyRequests:
		return say("was refused by its registry's rate limit", "",
			fmt.Sprintf("Wait, run `docker login %s`, or name a mirror with --registry-mirror.", registry))
	case errdefs.IsNotFound(base) && base.mirrored:
		return say("was not found", "", "The mirror lacks it, and its registry lacks it too or is unreachable. Check its name and tag.")
	case errdefs.IsNotFound(base):
		return say("does not exist", "", "Check its name and tag.")
	case unreachable:
		return say("cannot be pulled: its registry is unreachable", cause,
			"Check the network and the registry's name, or name a mirror with --registry-mirror.")
	}
	return report.Explanation{Summary: base.Error()}
}

func needsMoreIDs(err error) bool {
	if failure, ok := errors.AsType[*runstep.Failure](err); ok {
		return failure.UID != 0 || failure.GID != 0 || unmappedID.MatchString(failure.Output)
	}
	return unmappedID.MatchString(err.Error())
}
