// Package preflight checks, before a server starts, that the files that its stored state needs are intact. If one is not, it
// changes nothing unless the operator has accepted the loss.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
)

// The files that can stop a start.
const (
	recordsFile   = "records.db"
	secretsFile   = catalog.KeyFile
	tokensFile    = "tokens.key"
	authorityFile = "egress-ca.key"
)

// Files are the names that [Options.AcceptLoss] may hold.
var Files = []string{recordsFile, secretsFile, tokensFile, authorityFile}

// lossEffects say what accepting the loss of each file does.
var lossEffects = map[string]string{
	recordsFile: "Only the images and MicroVMs whose records can still be read are kept. Other guests are killed, and other snapshots are set aside",
	secretsFile: "Versions with egress, observability or build settings lose those, and become inactive: deploy them again. " +
		"Their MicroVMs go on, with no network if they had egress rules. MicroVMs lose the variables and secrets of their launches",
	tokensFile:    "Endpoint tokens that have been issued are refused",
	authorityFile: "Versions with egress secrets become inactive: deploy them again. Their MicroVMs go on, but no longer trust the hosts of those secrets",
}

type Options struct {
	Home state.Home
	// Dir is the server's directory, which the caller has locked.
	Dir string
	// Authority receives the CA's key, if stored versions need it.
	Authority *AuthorityKey
	// AcceptLoss names those of [Files] that are permanently lost. A named file that is intact is left alone.
	AcceptLoss []string
	Warn       func(text string)
}

// checker holds what has been read of a server's state.
type checker struct {
	Options
	contents store.Contents
	images   []catalog.Image
	microVMs []engine.Record
	keys     []keyRecord
	// authorityKey is nil if no version needs it.
	authorityKey *egress.AuthorityKey
	// problems holds, by file name, the problem with each required file.
	problems map[string]error
}

// Run returns the key of endpoint tokens. It makes the keys that no state needs yet.
func Run(ctx context.Context, options Options) (tokenKey seal.Key, err error) {
	s := &checker{Options: options, problems: map[string]error{}}
	if err := s.checkRecords(ctx); err != nil {
		return tokenKey, err
	}
	s.checkKeys()
	if err := s.unacceptedProblems(); err != nil {
		return tokenKey, err
	}
	s.warnOfLosses()

	if err := s.prepareRecords(ctx); err != nil {
		return tokenKey, err
	}
	records, err := store.OpenExclusive(ctx, s.path(recordsFile))
	if err != nil {
		return tokenKey, err
	}
	defer records.Close()
	if err := errors.Join(s.prepareImages(records), s.prepareSecretsKey(records), s.prepareAuthorityKey(records)); err != nil {
		return tokenKey, err
	}
	return s.prepareTokenKey(records)
}

func (s *checker) path(name string) string {
	if name == authorityFile {
		return s.Authority.path
	}
	return filepath.Join(s.Dir, name)
}

func (s *checker) unacceptedProblems() (err error) {
	for _, name := range Files {
		if problem := s.problems[name]; problem != nil && !slices.Contains(s.AcceptLoss, name) {
			err = errors.Join(err, fmt.Errorf("%w\n"+
				"Nothing has been changed. Put the right file back and start again, or bring a backup back with `sandpit restore` (see docs/operate/backup.md).\n"+
				"If it is permanently lost, start once with --accept-loss %s. %s", problem, name, lossEffects[name]))
		}
	}
	return err
}

func (s *checker) warnOfLosses() {
	for _, name := range s.AcceptLoss {
		if problem := s.problems[name]; problem != nil {
			s.Warn(fmt.Sprintf("%v. Its loss has been accepted. %s", problem, lossEffects[name]))
		} else {
			s.Warn(fmt.Sprintf("%s is not lost. Leave out --accept-loss %[1]s, which would accept a later loss too", name))
		}
	}
}

// setAside moves files to the damaged directory, and logs where they went.
func (s *checker) setAside(what string, paths ...string) (dir string, err error) {
	if dir, err = s.Home.SetAside(paths...); err != nil {
		return "", fmt.Errorf("setting aside %s: %w", what, err)
	}
	s.Warn(fmt.Sprintf("set aside %s, in %s", what, dir))
	return dir, nil
}
