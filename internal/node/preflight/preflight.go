// Package preflight checks, before a server starts, that the files which its stored state needs are
// in place. It changes nothing unless all of them are, or the operator has accepted their loss.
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

// costs say what the operator gives up with each file.
var costs = map[string]string{
	recordsFile: "Only the images and MicroVMs whose records can still be read are kept. Other guests are killed, and other snapshots are set aside",
	secretsFile: "Versions with egress, observability or build settings lose those, and become inactive: deploy them again. " +
		"Their MicroVMs go on, with no network if they had egress rules",
	tokensFile:    "Endpoint tokens that have been issued are refused",
	authorityFile: "Versions with egress secrets become inactive: deploy them again. Their MicroVMs go on, but no longer trust the hosts of those secrets",
}

// Options configure [Run].
type Options struct {
	Home state.Home
	// Dir is the server's directory, which the caller has locked.
	Dir string
	// Authority is given its key, if stored versions need that.
	Authority *AuthorityKey
	// AcceptLoss names those of [Files] that are gone for good. One that is in order is left alone.
	AcceptLoss []string
	Warn       func(text string)
}

// start is what has been read of a server's state.
type start struct {
	Options
	contents store.Contents
	images   []catalog.Image
	microVMs []engine.Record
	keys     []keyRecord
	// authorityKey is nil if no version needs it.
	authorityKey *egress.AuthorityKey
	// faults say, by name, what is wrong with each file that is needed and out of place.
	faults map[string]error
}

// Run returns the key of endpoint tokens. It makes the keys that no state needs yet.
func Run(ctx context.Context, options Options) (tokenKey seal.Key, err error) {
	s := &start{Options: options, faults: map[string]error{}}
	if err := s.checkRecords(ctx); err != nil {
		return tokenKey, err
	}
	s.checkKeys()
	if err := s.refusal(); err != nil {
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

func (s *start) path(name string) string {
	if name == authorityFile {
		return s.Authority.path
	}
	return filepath.Join(s.Dir, name)
}

func (s *start) refusal() (err error) {
	for _, name := range Files {
		if fault := s.faults[name]; fault != nil && !slices.Contains(s.AcceptLoss, name) {
			err = errors.Join(err, fmt.Errorf("%w\n"+
				"Nothing has been changed. Put the right file back and start again, or bring a backup back with `sandpit restore` (see docs/operate/backup.md).\n"+
				"If it is gone for good, start once with --accept-loss %s. %s", fault, name, costs[name]))
		}
	}
	return err
}

func (s *start) warnOfLosses() {
	for _, name := range s.AcceptLoss {
		if fault := s.faults[name]; fault != nil {
			s.Warn(fmt.Sprintf("%v. Its loss has been accepted. %s", fault, costs[name]))
		} else {
			s.Warn(fmt.Sprintf("%s is not lost. Leave out --accept-loss %[1]s, which would accept a later loss too", name))
		}
	}
}

// setAside says where the files have gone.
func (s *start) setAside(what string, paths ...string) (dir string, err error) {
	if dir, err = s.Home.SetAside(paths...); err != nil {
		return "", fmt.Errorf("setting aside %s: %w", what, err)
	}
	s.Warn(fmt.Sprintf("set aside %s, in %s", what, dir))
	return dir, nil
}
