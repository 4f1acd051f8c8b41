// Package role lets a local guest act as its sandbox's deployed execution role. If the role does not trust the developer,
// its trust policy is edited for as long as it is in use.
//
// All calls to AWS happen in the background. If the role cannot be assumed, the guest gets no credentials.
package role

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/template"
	"github.com/sandpit/sandpit/internal/dev/deployed"
)

// Mode says whose credentials guests get, and which roles' trust policies may be edited.
type Mode int

const (
	// EditOwnRoles gives the execution role's credentials, and edits only a role that the stack created.
	EditOwnRoles Mode = iota
	// EditAnyRole is EditOwnRoles, for a role from anywhere in the account.
	EditAnyRole
	// DeveloperCredentials gives the developer's own credentials, and edits nothing.
	DeveloperCredentials
	// NoCredentials gives none, and looks for none.
	NoCredentials
)

// Reporter tells the user what happens. It is called concurrently.
type Reporter interface {
	// Identity says whose credentials a sandbox has got.
	Identity(sandbox, identity, region string)
	Notice(text string)
	Warning(text string)
}

// Emulator gets and renews the credentials of sandboxes. Only the sources that
// it returns are safe for concurrent use.
type Emulator struct {
	mode    Mode
	report  Reporter
	journal *journal

	ctx     context.Context
	cancel  context.CancelFunc
	working sync.WaitGroup
	// recovered undoes the edits of dead processes, before any new edit is made.
	recovered sync.Once
	leases    []*lease
}

// New returns an Emulator that records its edits in dir. It must be closed.
func New(mode Mode, dir string, report Reporter) *Emulator {
	e := &Emulator{mode: mode, report: report, journal: &journal{dir: dir, report: report}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if mode == DeveloperCredentials {
		report.Warning("--no-assume-role GIVES EVERY GUEST YOUR OWN AWS CREDENTIALS, with all their rights.\n" +
			"Any code in a MicroVM can read them and send them elsewhere. To give guests none, use --no-credentials.")
	}
	return e
}

// Source starts to get a sandbox's credentials, and returns at once. The source waits for the outcome.
// It is nil with [NoCredentials].
func (e *Emulator) Source(stack *deployed.Stack, sandbox *config.Sandbox) imds.Source {
	if e.mode == NoCredentials {
		return nil
	}
	l := newLease()
	e.leases = append(e.leases, l)
	e.working.Go(func() {
		e.recovered.Do(func() { e.journal.undoAbandoned(stack) })
		got, err := e.obtain(stack, sandbox, l)
		if err != nil {
			if e.ctx.Err() == nil && !errors.Is(err, context.Canceled) {
				e.report.Notice(fmt.Sprintf("IAM emulation unavailable for %q, whose MicroVMs get no AWS credentials: %s", sandbox.Name, account.Explain(err)))
			}
			l.setFirst(imds.Credentials{})
			return
		}
		e.report.Identity(sandbox.Name, got.identity, stack.Region)
		l.setFirst(got.first)
		l.renew(e.ctx, got.renew, func(err error) {
			e.report.Warning(fmt.Sprintf("the credentials of %q could not be renewed, and sandpit keeps trying: %s", sandbox.Name, account.Explain(err)))
		})
	})
	return l.credentials
}

// grant is the identity that a sandbox acts as, with its credentials.
type grant struct {
	identity string
	first    imds.Credentials
	renew    fetcher
}

func (e *Emulator) obtain(stack *deployed.Stack, sandbox *config.Sandbox, l *lease) (grant, error) {
	settings, err := stack.Settings()
	if err != nil {
		return grant{}, err
	}
	if e.mode == DeveloperCredentials {
		fetch := developerCredentials(settings.Credentials)
		first, err := fetch(e.ctx)
		return grant{"your own AWS credentials", first, fetch}, err
	}
	outputs, err := stack.Outputs()
	if err != nil {
		return grant{}, err
	}
	roleARN := outputs[template.ExecutionRoleOutput(sandbox)]
	if roleARN == "" {
		return grant{}, fmt.Errorf("it is not deployed in the stack %s", stack.Name)
	}
	l.roleFound.Store(true)
	r, err := e.openRole(stack, settings, roleARN)
	if err != nil {
		return grant{}, err
	}
	first, err := r.assume(e.ctx)
	if err != nil {
		r.abandon()
	}
	return grant{roleARN, first, r.assume}, err
}

func developerCredentials(provider aws.CredentialsProvider) fetcher {
	const untilAskedAgain = time.Hour // for keys that never expire
	return func(ctx context.Context) (imds.Credentials, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		own, err := provider.Retrieve(ctx)
		if cache, ok := provider.(*aws.CredentialsCache); ok && err == nil && own.CanExpire && time.Until(own.Expires) < renewWithin {
			cache.Invalidate() // it would keep these to the last
			own, err = cache.Retrieve(ctx)
		}
		if !own.CanExpire {
			own.Expires = time.Now().Add(untilAskedAgain)
		}
		return imds.Credentials{
			AccessKeyID: own.AccessKeyID, SecretAccessKey: own.SecretAccessKey, SessionToken: own.SessionToken,
			LastUpdated: time.Now(), Expiration: own.Expires,
		}, err
	}
}

// Await waits until every sandbox has credentials or has failed, since an edit can take longer to propagate than a guest's
// SDK will wait. It gives up early on a role that has not been found yet.
func (e *Emulator) Await(ctx context.Context) {
	const searchTimeout = 2 * time.Second
	searching, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	for _, l := range e.leases {
		if l.await(searching) != nil && l.roleFound.Load() {
			_ = l.await(ctx) // the caller knows if that has ended
		}
	}
}

// Close stops renewing, and undoes the edits that no other process still needs. An edit that cannot be undone stays
// recorded. Cancel the stacks' context first, or Close waits for their calls.
func (e *Emulator) Close() {
	e.cancel()
	e.working.Wait()
	e.journal.releaseAll()
}
