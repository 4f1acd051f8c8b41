package bundle

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// parallelChunks is for one call, and maxTransfers for all, so that a large image does not hold up a resume.
	parallelChunks, maxTransfers = 8, 16
	// A bucket that answers nobody is given up after two stalls. A busy one can take over 5 seconds to answer an upload.
	stallTimeout = 15 * time.Second
	maxAttempts  = 5
	firstDelay   = 100 * time.Millisecond
)

// ErrDamaged is matched by the failure for a chunk that the bucket has lost or changed. Another worker would fare no better.
var ErrDamaged = errors.New("the bundle is damaged")

var errStalled = errors.New("the transfer stalled")

// transfers moves chunks to and from the bucket.
type transfers struct {
	client *http.Client
	slots  chan struct{}
	stall  time.Duration

	mu          sync.Mutex
	lastSuccess time.Time
	// outage ends when the bucket is found to be down, so that transfers in the queue need not each find that out.
	outage       context.Context
	reportOutage context.CancelCauseFunc
}

func newTransfers() *transfers {
	t := &transfers{slots: make(chan struct{}, maxTransfers), stall: stallTimeout}
	t.outage, t.reportOutage = context.WithCancelCause(context.Background())
	t.client = &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableCompression: true,
			MaxIdleConnsPerHost: maxTransfers, IdleConnTimeout: 15 * time.Second,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return t
}

// upload sends one chunk of a file.
func (t *transfers) upload(ctx context.Context, put Request, file *os.File, size int64, chunk Chunk) error {
	return t.retry(ctx, func(ctx context.Context, stall *time.Timer) error {
		body := progress{newPacker(file, size, chunk.Offset), func() { stall.Stop() }, func() { stall.Reset(t.stall) }}
		response, err := t.send(ctx, http.MethodPut, put, body, chunk.Bytes)
		if status, ok := errors.AsType[statusError](err); ok && status.status == http.StatusPreconditionFailed {
			return nil // an earlier attempt arrived after all
		} else if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

// download writes one chunk of a file, and verifies it.
func (t *transfers) download(ctx context.Context, get Request, to *os.File, file File, chunk Chunk) error {
	err := t.retry(ctx, func(ctx context.Context, stall *time.Timer) error {
		response, err := t.send(ctx, http.MethodGet, get, nil, 0)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.ContentLength >= 0 && response.ContentLength != chunk.Bytes {
			return errMismatch
		}
		return unpackOrWipe(to, file.Size, chunk, progress{response.Body, func() { stall.Reset(t.stall) }, func() { stall.Stop() }})
	})
	const advice = "Restore the bucket's objects from a backup, or build the image again."
	switch {
	case isMissing(err):
		return fault.Conflict.Because(ErrDamaged, "Chunk %s of %s is missing from the bucket. %s", chunk.SHA256, file.Name, advice)
	case errors.Is(err, errMismatch):
		return fault.Conflict.Because(ErrDamaged, "Chunk %s of %s has changed in the bucket. %s", chunk.SHA256, file.Name, advice)
	}
	return err
}

func unpackOrWipe(to *os.File, size int64, chunk Chunk, from io.Reader) error {
	err := unpack(to, size, chunk, from)
	if err != nil {
		if err := wipe(to, chunk.Offset, min(ChunkSpan, size-chunk.Offset)); err != nil {
			return fileError{err}
		}
	}
	return err
}

// retry calls attempt with a running timer, which ends the attempt if it fires.
func (t *transfers) retry(ctx context.Context, attempt func(context.Context, *time.Timer) error) error {
	t.mu.Lock()
	outage := t.outage
	t.mu.Unlock()
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
	case <-outage.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if outage.Err() != nil {
		return context.Cause(outage)
	}
	started := time.Now()
	for n := 1; ; n++ {
		err := t.try(ctx, attempt)
		if _, isLocal := errors.AsType[fileError](err); err == nil || isLocal {
			return err
		}
		if status, ok := errors.AsType[statusError](err); ok && !status.mayPass() {
			return fault.Unavailable.Because(err, "The bucket refused a worker's request. Check the gateways' keys, their clocks and the bucket's policy.")
		}
		if n == maxAttempts && (isMissing(err) || errors.Is(err, errMismatch)) {
			return err
		}
		if ctx.Err() == nil {
			if err := t.giveUp(err, started, n == maxAttempts); err != nil {
				return err
			}
		}
		select {
		case <-time.After(firstDelay << (n - 1)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (t *transfers) try(ctx context.Context, attempt func(context.Context, *time.Timer) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(t.stall, func() { cancel(errStalled) })
	defer stall.Stop()
	err := attempt(ctx, stall)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lastSuccess = time.Now()
	}
	return err
}

// giveUp returns nil if a transfer that has failed should be tried again.
func (t *transfers) giveUp(cause error, started time.Time, isLast bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	isDown := t.lastSuccess.Before(started)
	if !isLast && (!isDown || time.Since(started) < 2*t.stall) {
		return nil
	}
	err := fault.Unavailable.Because(cause, "The bucket is unavailable to a worker. Try again when it is back.")
	if status, ok := errors.AsType[statusError](cause); isDown && (!ok || status.status != http.StatusInternalServerError) { // which may be for one object
		t.reportOutage(err)
		t.outage, t.reportOutage = context.WithCancelCause(context.Background())
	}
	return err
}

// send fails unless the answer is a success. No error of its holds the URL.
func (t *transfers) send(ctx context.Context, method string, presigned Request, body io.Reader, length int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, presigned.URL, body)
	if err != nil {
		return nil, errors.New("the gateway gave a URL that is not valid")
	}
	request.ContentLength = length
	for name, value := range presigned.Header {
		request.Header.Set(name, value)
	}
	response, err := t.client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	// The rest of the body may quote the request.
	var refusal struct{ Code string }
	_ = xml.NewDecoder(io.LimitReader(response.Body, 16<<10)).Decode(&refusal) // a proxy's has none
	return nil, statusError{response.StatusCode, errorCode.FindString(refusal.Code)}
}

var errorCode = regexp.MustCompile(`^[A-Za-z0-9]{1,64}`)

type statusError struct {
	status int
	code   string
}

func (e statusError) Error() string { return fmt.Sprintf("status %d %s", e.status, e.code) }

// mayPass includes 404, which a server that is starting may give for what it has.
func (e statusError) mayPass() bool {
	switch e.status {
	case http.StatusNotFound, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	}
	return e.status >= http.StatusInternalServerError || e.code == "RequestTimeout"
}

func isMissing(err error) bool {
	status, ok := errors.AsType[statusError](err)
	return ok && status.code == "NoSuchKey"
}

// progress brackets each read, so that only time spent waiting for the network counts as a stall.
type progress struct {
	from          io.Reader
	before, after func()
}

func (p progress) Read(to []byte) (int, error) {
	p.before()
	defer p.after()
	return p.from.Read(to)
}
