package template

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// maxLogBytes is how much of a build's log its status keeps. Each line counts for lineBytes more than its text.
const maxLogBytes, lineBytes = 1 << 20, 64

// The states of a build.
const (
	waiting  = "waiting"
	building = "building"
	ready    = "ready"
	failed   = "error"
)

// Status is how a build is doing.
type Status struct {
	TemplateID string `json:"templateID"`
	BuildID    string `json:"buildID"`
	Status     string `json:"status"`
	// Logs is an older form of LogEntries, and is always empty.
	Logs       [0]string  `json:"logs"`
	LogEntries []LogEntry `json:"logEntries"`
	Reason     *Reason    `json:"reason,omitempty"`
}

// LogEntry is a line of a build's log.
type LogEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

// Reason is why a build failed.
type Reason struct {
	Message string `json:"message"`
	// Step is "base", "finalize" for the start and ready commands, or a step's number from 1. The SDKs point to its line of the user's code.
	Step string `json:"step,omitempty"`
}

// A build lasts from Begin until it is forgotten.
type build struct {
	id, keyID, name string
	needs           Needs
	begunAt         time.Time

	mu sync.Mutex
	// started is set while Start runs, and after it has succeeded.
	started  bool
	state    string
	log      []LogEntry
	logBytes int
	reason   *Reason
}

// setStarted reports whether that is a change.
func (b *build) setStarted(started bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	changed := b.started != started
	b.started = started
	return changed
}

func (b *build) print(line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state == waiting {
		b.state = building
	}
	if b.logBytes > maxLogBytes {
		return
	}
	b.logLocked("info", line)
	if b.logBytes > maxLogBytes {
		b.logLocked("warn", "The log is too long, so the rest of it is only in `sandpit logs`.")
	}
}

func (b *build) logLocked(level, line string) {
	b.log, b.logBytes = append(b.log, LogEntry{time.Now().UTC(), level, termtext.Clean(line)}), b.logBytes+len(line)+lineBytes
}

// end takes nil for a build that has succeeded.
func (b *build) end(reason *Reason) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.state, b.reason = ready, reason
	if reason != nil {
		b.state = failed
		summary, _, _ := strings.Cut(reason.Message, "\n")
		b.logLocked("error", summary)
	}
}

func (b *build) status(logsOffset int) Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	entries := append([]LogEntry{}, b.log[min(logsOffset, len(b.log)):]...)
	return Status{TemplateID: b.name, BuildID: b.id, Status: b.state, LogEntries: entries, Reason: b.reason}
}

// dockerfileLine is how the builder begins a failure that it can place.
var dockerfileLine = regexp.MustCompile(`^Dockerfile line (\d+): (.*)\n.*`)

// reasonOf says why a version was not built, in terms of steps: the user has never seen the Dockerfile. It is nil if it was built.
func reasonOf(version *catalog.Version, stepOfLine []int) *Reason {
	switch {
	case version == nil || version.Result == nil && version.Failure == nil:
		return &Reason{Message: "The build was interrupted. Build again."}
	case version.Failure == nil:
		return nil
	}
	message := cmp.Or(version.Failure.Detail, version.Failure.Reason)
	if version.Sizes != nil {
		return &Reason{Message: message, Step: "finalize"}
	}
	match := dockerfileLine.FindStringSubmatch(message)
	if match == nil {
		return &Reason{Message: message}
	}
	message = match[2] + message[len(match[0]):]
	if line, _ := strconv.Atoi(match[1]); line >= 1 && line <= len(stepOfLine) && stepOfLine[line-1] > 0 {
		step := stepOfLine[line-1]
		return &Reason{Message: fmt.Sprintf("Step %d: %s", step, message), Step: strconv.Itoa(step)}
	}
	return &Reason{Message: "The template's base: " + message, Step: "base"}
}
