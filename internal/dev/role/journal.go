package role

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/dev/deployed"
	"github.com/sandpit/sandpit/internal/state"
)

const (
	editSuffix = ".json"
	lockRetry  = 20 * time.Millisecond
)

// journal is the directory that records edits of trust policies.
//
// Each pair of role and principal has a lock and an edit file. Every process that relies on the trust shares the lock, which
// the operating system frees when the process ends. The file exists while sandpit's edit is in the policy. A process that
// finds the file, and can take the lock exclusively, undoes the edit.
type journal struct {
	dir    string
	report Reporter

	mu   sync.Mutex
	held []*claim
}

// edit is the content of an edit file.
type edit struct {
	Role      string    `json:"role"`
	Principal string    `json:"principal"`
	Time      time.Time `json:"time"`
}

// claim records that this process relies on a role's trust in a principal.
type claim struct {
	journal         *journal
	iam             *iam.Client
	role, principal string
	file            string
	users           *flock.Flock
}

func (l *journal) path(key, suffix string) string {
	return filepath.Join(l.dir, fmt.Sprintf("%.12x%s", sha256.Sum256([]byte(key)), suffix))
}

func usersOf(editFile string) *flock.Flock { return flock.New(editFile + ".users") }

// hold keeps any process from undoing the pair's edit until releaseAll.
func (l *journal) hold(client *iam.Client, role, principal string) (*claim, error) {
	file := l.path(role+" "+principal, editSuffix)
	c := &claim{journal: l, iam: client, role: role, principal: principal, file: file, users: usersOf(file)}
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return nil, err
	}
	if err := c.users.RLock(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = append(l.held, c)
	return c, nil
}

// withPolicy runs change while no other process on this machine edits the role. It ignores Ctrl-C, because a cancelled write
// could take effect after it was undone.
func (l *journal) withPolicy(client *iam.Client, role string, change func(context.Context, *trustPolicy) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	editing := flock.New(l.path(role, ".editing"))
	defer editing.Close()
	if _, err := editing.TryLockContext(ctx, lockRetry); err != nil {
		return fmt.Errorf("waiting for another sandpit's edit: %w", err)
	}
	policy, err := readTrustPolicy(ctx, client, role)
	if err != nil {
		return err
	}
	return change(ctx, policy)
}

// trust adds the principal to the role's trust policy. It reports whether an edit, by this process or another, may still be
// propagating.
func (c *claim) trust(ctx context.Context) (edited bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	err = c.journal.withPolicy(c.iam, c.role, func(ctx context.Context, policy *trustPolicy) error {
		principal := account.WithPath(ctx, c.iam, c.principal)
		if !policy.add(principal) {
			_, err := os.Stat(c.file)
			edited = err == nil
			return nil
		}
		record, _ := json.Marshal(edit{Role: c.role, Principal: principal, Time: time.Now()}) // cannot fail
		if err := state.WriteFile(c.file, record); err != nil {
			return err
		}
		err := writeTrustPolicy(ctx, c.iam, c.role, policy)
		// After most other failures, the policy may still have been written.
		if account.IsDenied(err) || account.HasCode(err, "MalformedPolicyDocument", "LimitExceeded", "UnmodifiableEntity") {
			return errors.Join(err, os.Remove(c.file))
		}
		if err == nil {
			edited = true
			c.journal.report.Notice(fmt.Sprintf("Added %s to the trust policy of %s, until sandpit stops.", principal, c.role))
		}
		return err
	})
	return edited, err
}

// release undoes the edit, or returns it if another claim still needs it.
func (c *claim) release() (kept *edit) {
	c.users.Close()
	return c.journal.undoUnused(c.file, func(edit) (*iam.Client, error) { return c.iam, nil })
}

// abandon releases a claim whose role could not be assumed.
func (c *claim) abandon() {
	c.journal.mu.Lock()
	c.journal.held = slices.DeleteFunc(c.journal.held, func(held *claim) bool { return held == c })
	c.journal.mu.Unlock()
	c.release()
}

func (l *journal) releaseAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	byFile := map[string]*claim{} // sandboxes may share a role
	for _, c := range l.held {
		c.users.Close()
		byFile[c.file] = c
	}
	for _, c := range byFile {
		if kept := c.release(); kept != nil {
			l.report.Notice(fmt.Sprintf("Left the trust policy of %s to another sandpit, which still uses it.", kept.Role))
		}
	}
}

// undoAbandoned undoes the edits of processes that were killed. With none, it makes no call.
func (l *journal) undoAbandoned(stack *deployed.Stack) {
	connect := func(e edit) (*iam.Client, error) {
		caller, err := stack.Caller()
		if err != nil {
			return nil, err
		}
		if caller.Account != accountOf(e.Role) {
			return nil, errors.New("your credentials are for another account")
		}
		settings, err := stack.Settings()
		return iam.NewFromConfig(settings), err
	}
	entries, _ := os.ReadDir(l.dir) // none before the first role
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), editSuffix) {
			l.undoUnused(filepath.Join(l.dir, entry.Name()), connect)
		}
	}
}

// undoUnused undoes the edit in file, if there is one, and reports how that
// went. If another process still relies on the edit, it returns that instead.
func (l *journal) undoUnused(file string, connect func(edit) (*iam.Client, error)) (kept *edit) {
	users := usersOf(file)
	defer users.Close()
	alone, lockErr := users.TryLock()
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var e edit
	if err := errors.Join(lockErr, err, json.Unmarshal(data, &e)); err != nil {
		l.report.Warning(fmt.Sprintf("the edit of a trust policy that %s records cannot be undone: %v", file, err))
		return nil
	}
	if !alone {
		return &e
	}
	client, err := connect(e)
	if err == nil {
		err = l.undo(client, file, e)
	}
	if err != nil {
		l.report.Warning(fmt.Sprintf("%s may still be in the trust policy of %s: %s\nThe next `sandpit dev` tries again. By hand, take it out of the statement %s.",
			e.Principal, e.Role, account.Explain(err), statementID))
	}
	return nil
}

func (l *journal) undo(client *iam.Client, file string, e edit) error {
	err := l.withPolicy(client, e.Role, func(ctx context.Context, policy *trustPolicy) error {
		if policy.remove(e.Principal) {
			if err := writeTrustPolicy(ctx, client, e.Role, policy); err != nil {
				return err
			}
			l.report.Notice(fmt.Sprintf("Restored the trust policy of %s.", e.Role))
		} else if time.Since(e.Time) < propagationTimeout {
			return errors.New("IAM does not show the edit yet")
		}
		return nil
	})
	if err != nil && !account.HasCode(err, "NoSuchEntity") {
		return err
	}
	return os.Remove(file)
}
