package dashboard

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net/http"
)

// maxReplyBytes bounds what is kept of a reply, a guest's above all.
const maxReplyBytes = 256 << 10

var errReplyTooLong = errors.New("the reply is too long")

// record has the handler see the request just as it would come off the wire.
func record(handler http.Handler, r *http.Request, from string) (*recording, error) {
	var wire bytes.Buffer
	if err := r.Write(&wire); err != nil {
		return nil, err
	}
	received, err := http.ReadRequest(bufio.NewReader(&wire))
	if err != nil {
		return nil, err
	}
	received.RemoteAddr = from
	got := &recording{header: http.Header{}, status: http.StatusOK}
	got.take(handler, received.WithContext(context.WithValue(r.Context(), http.ServerContextKey, &http.Server{})))
	return got, nil
}

// take notices a reply that breaks off. A proxy that runs under a server reports that by a panic.
func (r *recording) take(handler http.Handler, request *http.Request) {
	defer func() {
		cause := recover()
		if err, _ := cause.(error); cause != nil && !errors.Is(err, http.ErrAbortHandler) {
			panic(cause)
		}
		r.aborted = cause != nil
	}()
	handler.ServeHTTP(r, request)
}

// recording is an [http.ResponseWriter] that takes up to maxReplyBytes.
type recording struct {
	header http.Header
	status int
	body   bytes.Buffer
	// cut says that it was too long, and aborted that it did not end, for that or any other reason.
	cut, aborted bool
}

func (r *recording) Header() http.Header    { return r.header }
func (r *recording) WriteHeader(status int) { r.status = status }

func (r *recording) Write(p []byte) (int, error) {
	n, _ := r.body.Write(p[:min(len(p), maxReplyBytes-r.body.Len())])
	if n < len(p) {
		r.cut = true
		return n, errReplyTooLong
	}
	return n, nil
}
