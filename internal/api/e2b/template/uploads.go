package template

import (
	"archive/zip"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// tokenLifetime is how soon an upload must begin.
	tokenLifetime = 15 * time.Minute
	// uploadLifetime is how long an upload is kept after its last use.
	uploadLifetime = time.Hour
	// Beyond these, the uploads that were used longest ago are removed.
	maxKeptUploads, maxKeptBytes = 1000, 8 << 30
	tokenContext                 = "template upload"
)

var filesHash = regexp.MustCompile(`^[\w-]{1,128}$`)

// uploadKey keeps callers apart, since only the caller vouches for a hash.
type uploadKey struct{ KeyID, Hash string }

// A Ticket is what an upload's token holds, sealed.
type Ticket struct {
	// KeyID and Rotations are those of the key that asked for it.
	KeyID     string
	Rotations int
	Hash      string
	Expires   time.Time
}

type upload struct {
	*catalog.Upload
	key    uploadKey
	size   int64
	expiry *time.Timer
}

// uploads are the files of COPY steps, each as a zip. The catalog removes what a stopped server leaves of them.
type uploads struct {
	tokenKey seal.Key

	mu sync.Mutex
	// kept has the one that was used longest ago first.
	kept []*upload
}

// UploadToken says whether the caller has uploaded the files with that hash. The token lets anyone upload them, for a while.
func (s *Service) UploadToken(call *control.Call, hash string) (present bool, token string, err error) {
	if err := s.control.MayBuild(call); err != nil {
		return false, "", err
	}
	if !filesHash.MatchString(hash) {
		return false, "", fault.Invalid.Errorf("%.100q is not a hash of files. Give up to 128 letters and digits.", hash)
	}
	key := uploadKey{call.Caller.ID, hash}
	plain, err := json.Marshal(Ticket{key.KeyID, call.Caller.Rotations, hash, time.Now().Add(tokenLifetime)})
	return s.uploads.use(key) != nil, base64.RawURLEncoding.EncodeToString(s.uploads.tokenKey.Seal(plain, tokenContext)), err
}

// OpenToken fails for a token that is not from UploadToken, or has expired.
func (s *Service) OpenToken(token string) (ticket Ticket, err error) {
	sealed, _ := base64.RawURLEncoding.DecodeString(token) // what is left does not open
	plain, err := s.uploads.tokenKey.Open(sealed, tokenContext)
	if err != nil || json.Unmarshal(plain, &ticket) != nil || time.Now().After(ticket.Expires) {
		return Ticket{}, fault.Denied.Errorf("This upload URL is wrong, is older than %.0f minutes, or is from before the server restarted. Build again.", tokenLifetime.Minutes())
	}
	return ticket, nil
}

// Upload takes a tar, which may be gzipped. It replaces any earlier one with the token's key and hash.
func (s *Service) Upload(ctx context.Context, call *control.Call, token string, tar io.Reader) error {
	ticket, err := s.OpenToken(token)
	if err != nil {
		return err
	}
	call.Resource = ticket.Hash
	file, err := s.control.Catalog.NewUpload(ctx, 0)
	if err != nil {
		return err
	}
	var size int64
	written, err := file.Open()
	if err == nil {
		size, err = repack(file, written, tar)
		written.Close()
	}
	if err != nil {
		file.Close()
		return err
	}
	s.uploads.keep(&upload{Upload: file, key: uploadKey{ticket.KeyID, ticket.Hash}, size: size})
	return nil
}

func (u *uploads) keep(added *upload) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.dropLocked(func(old *upload) bool { return old.key == added.key })
	added.expiry = time.AfterFunc(uploadLifetime, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.dropLocked(func(old *upload) bool { return old == added })
	})
	u.kept = append(u.kept, added)

	count, bytes := len(u.kept), int64(0)
	for _, kept := range u.kept {
		bytes += kept.size
	}
	u.dropLocked(func(old *upload) bool {
		over := count > maxKeptUploads || bytes > maxKeptBytes
		count, bytes = count-1, bytes-old.size
		return over
	})
}

// dropLocked asks about each upload once, in order.
func (u *uploads) dropLocked(unwanted func(*upload) bool) {
	u.kept = slices.DeleteFunc(u.kept, func(old *upload) bool {
		if !unwanted(old) {
			return false
		}
		old.expiry.Stop()
		go old.Close() // the disk may be slow
		return true
	})
}

// use returns an upload, which is then kept for longer, or nil.
func (u *uploads) use(key uploadKey) *upload {
	u.mu.Lock()
	defer u.mu.Unlock()
	i := slices.IndexFunc(u.kept, func(kept *upload) bool { return kept.key == key })
	if i < 0 {
		return nil
	}
	used := u.kept[i]
	used.expiry.Reset(uploadLifetime)
	u.kept = append(slices.Delete(u.kept, i, i+1), used)
	return used
}

// read calls use with the files of an upload.
func (u *uploads) read(key uploadKey, use func([]*zip.File) error) error {
	errMissing := fault.Invalid.Errorf("The files of a COPY, with the hash %.128q, have not been uploaded or are no longer kept. Build again.", key.Hash)
	found := u.use(key)
	if found == nil {
		return errMissing
	}
	file, err := found.Open()
	if os.IsNotExist(err) {
		return errMissing
	} else if err != nil {
		return err
	}
	defer file.Close()
	reader, err := zip.NewReader(file, found.size)
	if err != nil {
		return err
	}
	return use(reader.File)
}
