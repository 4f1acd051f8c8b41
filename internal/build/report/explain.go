// Package report formats BuildKit's progress and failures for the user, whether it runs in sandpit's builder or in a Docker engine.
package report

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"syscall"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	solvererrors "github.com/moby/buildkit/solver/errdefs"

	"github.com/sandpit/sandpit/internal/build/startable"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/util/processor"
)

const (
	outputLines = 20

	// PlatformAdvice goes with anything made for another processor.
	PlatformAdvice = "sandpit does not emulate other processors. Use a base image made for this one, " +
		"and remove any FROM --platform that names another."
	// SyntaxAdvice goes with a Dockerfile that cannot be parsed.
	SyntaxAdvice = "Correct the Dockerfile: https://docs.docker.com/reference/dockerfile/"
)

// BuildKit has no types for these failures.
var (
	missingSource = regexp.MustCompile(`"([^"]*)":? not found(: not found)?$`)
	missingSecret = regexp.MustCompile(`secret (\S+): not found`)
	missingTarget = regexp.MustCompile(`target stage \S+ could not be found.*`)
	badDownload   = regexp.MustCompile(`invalid response status (\d+)$`)
	entitlement   = regexp.MustCompile(`(network\.host|security\.insecure) is not allowed`)
	// preamble is what BuildKit puts before a cause, which the Dockerfile's line makes redundant.
	preamble = regexp.MustCompile(`^((dockerfile parse error (on )?line \d+|process ".*" did not complete successfully|` +
		`executor failed running \[.*\]|failed to (load|compute) cache key|failed to create LLB definition|` +
		`failed to solve( with frontend [^ :]+)?): )+`)
)

// onlyFrom matches the Dockerfile that stands for a sandbox's "image". Its user wrote none, so no message cites it.
var onlyFrom = regexp.MustCompile(`^FROM \S+\n$`)

var adviceByCause = map[error]string{
	startable.ErrNoCommand: `Give the sandbox a "command", or end its Dockerfile with a line such as CMD ["/app"]. With "command: none" it runs no app.`,
	startable.ErrNoFiles:   "COPY the app into the Dockerfile's last stage.",
}

// An Explanation is a failure in the user's terms.
type Explanation struct {
	// Summary is one line.
	Summary string
	Detail  string
	Advice  string
}

// Locate formats the explanation of err: the summary, the Dockerfile's line if err has one, the detail, and what to do.
func (e Explanation) Locate(err error) error {
	var message strings.Builder
	summary := strings.Join(strings.Fields(e.Summary), " ")
	if number, text := faultyLine(err); number > 0 {
		fmt.Fprintf(&message, "Dockerfile line %d: %s\n%4d | %s", number, summary, number, text)
	} else {
		message.WriteString(summary)
	}
	for _, part := range []string{e.Detail, e.Advice} {
		if part != "" {
			message.WriteString("\n" + part)
		}
	}
	return errors.New(Printable(message.String()))
}

// faultyLine returns the first line of the instruction at fault, or zero.
func faultyLine(err error) (number int, text string) {
	for _, source := range solvererrors.Sources(err) {
		data := source.GetInfo().GetData()
		if onlyFrom.Match(data) {
			continue
		}
		lines := strings.Split(string(data), "\n")
		for _, r := range source.GetRanges() {
			if number := int(r.GetStart().GetLine()); number >= 1 && number <= len(lines) {
				return number, fmt.Sprintf("%.200s", lines[number-1])
			}
		}
	}
	return 0, ""
}

// Explain knows the failures that all builders share.
func Explain(err error) Explanation {
	if platform, ok := errors.AsType[*startable.PlatformError](err); ok {
		return Explanation{Summary: platform.Error(), Advice: PlatformAdvice}
	}
	if match := missingSecret.FindStringSubmatch(err.Error()); match != nil {
		return Explanation{Summary: "RUN requires the secret " + match[1], Advice: "Add it to the sandbox's build.secrets."}
	}
	if cause := missingTarget.FindString(err.Error()); cause != "" {
		return Explanation{Summary: cause, Advice: "Set the sandbox's build.target to a name that follows AS in a FROM line."}
	}
	if match := missingSource.FindStringSubmatch(err.Error()); match != nil {
		return Explanation{
			Summary: fmt.Sprintf("the source %s does not exist", match[1]),
			Advice:  "Check that it is in the artifact's directory, or in the stage named by --from, and that .dockerignore does not exclude it.",
		}
	}
	if match := badDownload.FindStringSubmatch(err.Error()); match != nil {
		return Explanation{Summary: "the server of an ADD's URL answered with status " + match[1], Advice: "Check the URL, and any ARG in it."}
	}
	if match := entitlement.FindStringSubmatch(err.Error()); match != nil {
		return Explanation{
			Summary: fmt.Sprintf("a RUN step asks for %s, but steps never leave their sandbox", match[1]),
			Advice:  "Remove --network=host and --security=insecure. To reach a port of this machine, use --allow-host PORT and " + egress.HostName + ".",
		}
	}
	for cause, advice := range adviceByCause {
		if errors.Is(err, cause) {
			return Explanation{Summary: cause.Error(), Advice: advice}
		}
	}
	return Explanation{Summary: Cause(err), Advice: generalAdvice(err)}
}

// Cause is err's text without BuildKit's account of what it was doing.
func Cause(err error) string { return preamble.ReplaceAllString(err.Error(), "") }

func generalAdvice(err error) string {
	if _, ok := errors.AsType[*parser.LocationError](err); ok {
		return SyntaxAdvice
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return "Check the network and the address, then build again."
	}
	if errors.Is(err, syscall.ENOSPC) {
		return "Free some disk space, then build again."
	}
	return ""
}

// StepAdvice goes with a RUN step that failed after printing output.
func StepAdvice(output string) string {
	if processor.Suspect(LastOutput(output)) {
		return processor.Hint
	}
	return "Fix that command, then build again."
}

// LastOutput is the detail for a failed step that printed output.
func LastOutput(output string) string {
	output = strings.TrimRight(output, "\r\n")
	if output == "" {
		return ""
	}
	lines := strings.Split(output, "\n")
	detail := "Its last output:"
	for _, line := range lines[max(0, len(lines)-outputLines):] {
		detail += "\n  " + afterLastReturn(line)
	}
	return detail
}
