package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	aliveFile        = "alive"
	announcementFile = "dev.json"
)

// Session is the directory of one process. The process holds a lock in it, which the operating system frees when the process
// ends.
type Session struct {
	Dir   string
	home  Home
	alive *flock.Flock
}

// Announcement tells other commands where a running `dev` is.
type Announcement struct {
	Endpoint   string   `json:"endpoint"`
	ConfigFile string   `json:"configFile"`
	Stage      string   `json:"stage"`
	SandboxIDs []string `json:"sandboxIds"`
}

func (h Home) sessions() string { return filepath.Join(string(h), "sessions") }

// NewSession names a session, which [Session.Open] starts.
func (h Home) NewSession() *Session {
	dir := filepath.Join(h.sessions(), rand.Text()[:10])
	return &Session{Dir: dir, home: h, alive: flock.New(filepath.Join(dir, aliveFile))}
}

// Open creates the session's directory. First it removes the directories of dead processes, after calling clear to end the
// guests in each. It may be called again after a failure.
func (s *Session) Open(ctx context.Context, clear func(dir string) (cleared bool)) error {
	h := s.home
	// The lock keeps a new session from being taken for dead before it has locked its own file.
	lock, err := Lock(ctx, h.sessions()+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()

	for _, dir := range h.sessionDirs() {
		if dir != s.Dir && !isAlive(dir) && clear(dir) {
			os.RemoveAll(dir) // after a failure, the next session tries again
		}
	}

	if info, err := os.Stat(h.sessions()); err != nil || !info.IsDir() {
		if _, err := os.Lstat(h.sessions()); err == nil {
			_, _ = h.SetAside(h.sessions()) // or MkdirAll says what is in the way
		}
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	return s.alive.Lock()
}

func (h Home) sessionDirs() []string { return fsutil.Subdirs(h.sessions()) }

// isAlive is true when in doubt, because the guests of a dead session are killed.
func isAlive(sessionDir string) bool {
	probe := flock.New(filepath.Join(sessionDir, aliveFile), flock.SetFlag(os.O_RDONLY|syscall.O_NONBLOCK))
	defer probe.Close()
	free, err := probe.TryRLock()
	return !free && !errors.Is(err, os.ErrNotExist)
}

// Announce publishes the session, in place of any earlier announcement.
func (s *Session) Announce(announcement Announcement) error {
	data, err := json.Marshal(announcement)
	if err != nil {
		return err
	}
	return WriteFile(filepath.Join(s.Dir, announcementFile), data)
}

// Close ends the session and removes its directory.
func (s *Session) Close() error {
	return errors.Join(s.alive.Close(), os.RemoveAll(s.Dir))
}

// Devs returns the announcement of every running `dev`.
func (h Home) Devs() []Announcement {
	var found []Announcement
	for _, dir := range h.sessionDirs() {
		var announcement Announcement
		data, err := ReadFile(filepath.Join(dir, announcementFile))
		if err == nil && json.Unmarshal(data, &announcement) == nil && isAlive(dir) {
			found = append(found, announcement)
		}
	}
	return found
}
