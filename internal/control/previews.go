package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	OpCreatePreview = "CreatePreview"
	OpListPreviews  = "ListPreviews"
	OpRevokePreview = "RevokePreview"
)

// The names of the refusals that only preview links have.
const (
	PreviewNotFound = "PreviewNotFoundException"
	TooManyPreviews = "TooManyPreviewsException"
)

const (
	// MaxPreviews is how many links one MicroVM may have at a time.
	MaxPreviews                              = 100
	DefaultPreviewSeconds, MaxPreviewSeconds = 3600, 7 * 24 * 3600
)

// CreatePreview makes a link to one port of a MicroVM, which lasts for some seconds, or by default an hour.
// It ends sooner if the MicroVM does, or if the caller's key is revoked.
func (s *Service) CreatePreview(ctx context.Context, call *Call, id string, port int, seconds *int) (_ engine.Preview, err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findPort(ctx, call, OpCreatePreview, id, port)
	if err != nil {
		return engine.Preview{}, err
	}
	lasts := *cmp.Or(seconds, new(DefaultPreviewSeconds))
	if lasts < 1 || lasts > MaxPreviewSeconds {
		return engine.Preview{}, fault.Invalid.Errorf("A preview link must last from 1 to %d seconds, which is 7 days, and not %d.", MaxPreviewSeconds, lasts)
	}
	now := time.Now().UTC()
	preview := engine.Preview{
		ID: token.NewLinkID(), Port: uint16(port), KeyID: call.Caller.ID, KeyRotations: call.Caller.Rotations, CreatedAt: now.Truncate(time.Second),
		ExpiresAt: now.Add(time.Duration(lasts+1)*time.Second - 1).Truncate(time.Second), // its URL holds whole seconds
	}
	orphans := s.orphans(vm) // before the change, which must not wait for the keys' files
	err = vm.ChangePreviews(func(previews []engine.Preview) ([]engine.Preview, error) {
		previews = slices.DeleteFunc(previews, func(kept engine.Preview) bool { return !now.Before(kept.ExpiresAt) })
		if len(previews) >= MaxPreviews { // only now, since a key that cannot be read may come back
			previews = slices.DeleteFunc(previews, func(kept engine.Preview) bool { return slices.Contains(orphans, kept.ID) })
		}
		if len(previews) >= MaxPreviews {
			return nil, fault.Conflict.Named(TooManyPreviews, "The MicroVM %s has %d preview links, which is the limit. Revoke one.", vm.ID, MaxPreviews)
		}
		return append(previews, preview), nil
	})
	if errors.Is(err, engine.ErrTerminated) {
		err = fault.Conflict.Named(Terminated, "The MicroVM %s has been terminated, so it can have no preview link.", vm.ID)
	}
	if err != nil {
		return engine.Preview{}, err
	}
	call.Resource += " " + preview.ID
	s.Previews.Open(vm, preview)
	return preview, nil
}

// orphans returns the ids of the links that no longer work, as when their key was revoked.
func (s *Service) orphans(vm *engine.Handle) (ids []string) {
	for _, preview := range vm.Previews() {
		if !s.Previews.Works(preview) {
			ids = append(ids, preview.ID)
		}
	}
	return ids
}

// ListPreviews returns the links that work, oldest first. It is audited, since their URLs grant access.
func (s *Service) ListPreviews(ctx context.Context, call *Call, id string) (_ []engine.Preview, err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, OpListPreviews, id)
	if err != nil {
		return nil, err
	}
	return s.Previews.Live(vm), nil
}

// RevokePreview ends a link, whoever made it, and cuts its connections.
func (s *Service) RevokePreview(ctx context.Context, call *Call, id, previewID string) (err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, OpRevokePreview, id)
	if err != nil {
		return err
	}
	call.Resource = vm.ID + " " + previewID
	notFound := fault.NotFound.Named(PreviewNotFound, "The MicroVM %s has no preview link %.100q. It may have ended already.", vm.ID, previewID)
	err = vm.ChangePreviews(func(previews []engine.Preview) ([]engine.Preview, error) {
		index := slices.IndexFunc(previews, func(preview engine.Preview) bool { return preview.ID == previewID })
		if index < 0 {
			return nil, notFound
		}
		return slices.Delete(previews, index, index+1), nil
	})
	if errors.Is(err, engine.ErrTerminated) {
		return notFound
	}
	if err == nil {
		s.Previews.Close(previewID)
	}
	return err
}
