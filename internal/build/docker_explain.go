package build

import (
	"fmt"
	"regexp"
	"strings"

	solvererrors "github.com/moby/buildkit/solver/errdefs"

	"github.com/sandpit/sandpit/internal/build/report"
)

// An engine's errors arrive as text, which differs between its versions.
var (
	exitCode     = regexp.MustCompile(`exit code: (\d+)$`)
	syntaxError  = regexp.MustCompile(`dockerfile parse error (?:on )?line (\d+)`)
	baseProblems = []struct {
		sign            *regexp.Regexp
		problem, advice string
	}{
		{regexp.MustCompile(`no match for platform`), "has no variant for this platform", report.PlatformAdvice},
		{
			regexp.MustCompile(`429 Too Many|toomanyrequests`), "was refused by its registry's rate limit",
			"Wait, run `docker login`, or set registry-mirrors in the engine's daemon.json.",
		},
		{
			regexp.MustCompile(`access denied|authorization failed|401 Unauthorized|403 Forbidden`), "was denied by its registry",
			"Check its name. If it is private, run `docker login` for its registry; sandpit uses Docker's stored logins.",
		},
		{regexp.MustCompile(`not found$`), "does not exist", "Check its name and tag."},
		{regexp.MustCompile(``), "cannot be pulled by the Docker engine", "Check the engine's network and the registry's name."},
	}
)

const oldSyntaxAdvice = "Before Docker 23, newer syntax, such as heredocs, needs this first line: # syntax=docker/dockerfile:1"

func explainDocker(err error, failed report.FailedStep) report.Explanation {
	cause := report.Cause(err)
	if base := failed.Base(); base != "" {
		for _, known := range baseProblems {
			if known.sign.MatchString(cause) {
				return report.Explanation{Summary: fmt.Sprintf("base image %s %s", base, known.problem), Detail: cause, Advice: known.advice}
			}
		}
	}
	e := report.Explain(err)
	e.Detail = report.LastOutput(failed.Output)
	if match := exitCode.FindStringSubmatch(cause); match != nil {
		e.Summary, e.Advice = "RUN failed with exit code "+match[1], report.StepAdvice(failed.Output)
	}
	syntax := syntaxError.FindStringSubmatch(err.Error())
	if syntax != nil {
		e.Advice = report.SyntaxAdvice + "\n" + oldSyntaxAdvice
	}
	switch {
	case len(solvererrors.Sources(err)) > 0: // Docker 20.10 sends none
	case syntax != nil:
		e.Summary = fmt.Sprintf("Dockerfile line %s: %s", syntax[1], e.Summary)
	case failed.Name != "":
		e.Detail = strings.TrimSpace(fmt.Sprintf("In the step %.200s\n%s", failed.Name, e.Detail))
	}
	return e
}
