package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/dev"
	"github.com/sandpit/sandpit/internal/monitor/filter"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/state"
)

const (
	localInterval  = 200 * time.Millisecond
	serverInterval = 500 * time.Millisecond
	awsInterval    = time.Second
	awsPlace       = "AWS"
	// imageGroupPrefix is AWS's, for an image that names no log group.
	imageGroupPrefix = "/aws/lambda-microvms/"
)

var startOfID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + idPrefix + `[0-9a-f-]{4,36}$`) })

// lineSource is the logs of one sandbox or image, in one place.
type lineSource struct {
	// next is as [logs.Reader.Next].
	next     func(context.Context) ([]logs.Line, error)
	place    string
	interval time.Duration
}

// wholeID is empty unless --microvm has a whole id, which a store can look up.
func (o logsOptions) wholeID() string { return microVMInStream().FindString(o.microVM) }

// until stops the source when it has caught up, or has passed end. Otherwise a guest that keeps printing would keep the
// command running. A pass over CloudWatch ends by itself.
func (s lineSource) until(end time.Time) lineSource {
	if s.place == awsPlace {
		return s
	}
	next, ended := s.next, false
	s.next = func(ctx context.Context) ([]logs.Line, error) {
		if ended {
			return nil, nil
		}
		lines, err := next(ctx)
		ended = !logs.IsFullPage(lines) || lines[len(lines)-1].Time.After(end)
		return lines, err
	}
	return s
}

// filtered applies --microvm. It also applies --filter, unless CloudWatch does that.
func (s lineSource) filtered(options logsOptions) (lineSource, error) {
	if s.place == awsPlace {
		options.filter = ""
	}
	pattern, err := filter.Parse(options.filter)
	if err != nil {
		return s, fmt.Errorf("--filter: %w", err)
	}
	unwanted := func(line logs.Line) bool {
		return !strings.HasPrefix(line.MicroVM, options.microVM) || !pattern.Match(line.Text)
	}
	next := s.next
	s.next = func(ctx context.Context) ([]logs.Line, error) {
		for {
			lines, err := next(ctx)
			if err != nil || len(lines) == 0 {
				return nil, err
			}
			lines = slices.DeleteFunc(lines, unwanted)
			if len(lines) > 0 {
				return lines, nil
			}
		}
	}
	return s, nil
}

// logSubject is the sandbox or image whose logs are wanted, with its local source and its CloudWatch log group.
type logSubject struct {
	subject
	localSource, group string
}

func (s subject) keepsNoLogs() bool { return s.sandbox != nil && !s.sandbox.Observability.Logs.Enabled }

func (a *app) findLogSubject(options logsOptions) (logSubject, error) {
	if options.image != "" {
		about, err := a.findSubject("")
		found := logSubject{about, options.image, imageGroupPrefix + arn.ImageName(options.image)}
		if !strings.HasPrefix(options.image, "arn:") {
			found.localSource = arn.Image(cmp.Or(a.config.Region, os.Getenv("AWS_REGION"), "us-east-1"), options.image)
		}
		return found, err
	}
	about, err := a.needSandbox(options.sandbox)
	if err != nil {
		return logSubject{}, err
	}
	if about.keepsNoLogs() {
		a.note("Warning: no new logs of %s are kept, since its observability.logs.enabled is false", options.sandbox)
	}
	return logSubject{about, dev.SandboxID(about.service, about.sandbox), about.sandbox.Observability.Logs.LogGroup}, nil
}

// chooseLogs picks the local store or CloudWatch. It prints its choice, unless a flag made it.
func (a *app) chooseLogs(ctx context.Context, options logsOptions, store *logs.Store, since time.Time) (lineSource, error) {
	about, err := a.findLogSubject(options)
	if err != nil {
		return lineSource{}, err
	}
	local := lineSource{logs.NewReader(store, logs.Query{Source: about.localSource, Since: since, MicroVM: options.wholeID()}).Next, "local", localInterval}
	devs, err := about.devs()
	switch {
	case err != nil:
		return lineSource{}, err
	case options.target.aws, !options.target.local && len(devs) == 0:
	case options.target.local:
		return local, nil
	default:
		a.note("Using the local logs, since sandpit dev is at %s", strings.Join(devs, " and "))
		return local, nil
	}

	settings, unavailable := a.awsSettings(ctx, about.service)
	mayFallBack := !options.target.aws && (about.keepsNoLogs() || hasLines(ctx, store, about.localSource))
	if unavailable != nil && !mayFallBack {
		return lineSource{}, unavailable
	}
	group := newGroupReader(settings, a.deployedGroup(about), options.filter, since)
	if unavailable == nil && mayFallBack {
		unavailable = group.unavailable(ctx)
	}
	if unavailable != nil {
		a.note("Using the local logs, since %v", unavailable)
		return local, nil
	}
	if !options.target.aws {
		a.noteImpliedAWS(settings.Region)
	}
	return lineSource{group.Next, awsPlace, awsInterval}, nil
}

func (a *app) serverLogs(ctx context.Context, options logsOptions, since time.Time) (lineSource, error) {
	about, err := a.findLogSubject(options)
	if err != nil {
		return lineSource{}, err
	}
	server, err := a.server(ctx, about.service, options.target.endpoint)
	if err != nil {
		return lineSource{}, err
	}
	image := options.image
	if about.sandbox != nil {
		image = about.sandbox.ImageName
	}
	if !strings.HasPrefix(image, "arn:") {
		image = arn.Image(server.Region(), image)
	}
	return lineSource{server.NewLogReader(logs.Query{Source: image, Since: since, MicroVM: options.wholeID()}).Next, "server", serverInterval}, nil
}

func (a *app) deployedGroup(about logSubject) string {
	if about.sandbox == nil {
		return about.group
	}
	logs, _ := a.resolvedLogs(about.subject) // the right to read logs need not extend to the sandbox's secrets
	return logs.LogGroup
}

func hasLines(ctx context.Context, store *logs.Store, source string) bool {
	lines, _ := logs.NewReader(store, logs.Query{Source: source, Since: time.Unix(0, 0)}).Next(ctx)
	return len(lines) > 0
}

func openLocalLogs(ctx context.Context) (*logs.Store, error) {
	home, err := state.Open()
	if err != nil {
		return nil, err
	}
	return logs.Open(ctx, home.Logs())
}
