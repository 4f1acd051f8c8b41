// Package s3server gives tests a real S3 server, SeaweedFS, which checks signatures and listens only on the loopback.
// One server runs until the test process ends. Each test has its own bucket there, behind a port that it can close.
package s3server

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandpit/sandpit/internal/testkit"
)

// Server is one test's bucket. Stop and Restart must not overlap.
type Server struct {
	Endpoint, Bucket, AccessKeyID, SecretAccessKey string

	t        testing.TB
	weed     *weed
	stop     context.CancelFunc
	relaying sync.WaitGroup
}

// ErrMissing is Open's error on a machine without SeaweedFS.
var ErrMissing = errors.New("it needs SeaweedFS: put " + program + " on PATH")

// Need skips the test on a machine without SeaweedFS.
func Need(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		testkit.Skip(t, ErrMissing.Error())
	}
}

// Start makes an empty bucket that lasts as long as the test. The first call in a process waits some 16 seconds.
func Start(t testing.TB) *Server {
	t.Helper()
	Need(t)
	s := testkit.Must(Open())(t)
	s.t = t
	t.Cleanup(s.Close)
	return s
}

// Open makes an empty bucket that lasts until Close, for a caller that is no test.
func Open() (*Server, error) {
	if _, err := exec.LookPath(program); err != nil {
		return nil, ErrMissing
	}
	w, err := sharedWeed()
	if err != nil {
		return nil, err
	}
	s := &Server{Bucket: "test-" + strings.ToLower(rand.Text()), AccessKeyID: accessKeyID, SecretAccessKey: w.secret, weed: w}
	if _, err := s.Client().CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: &s.Bucket}); err != nil {
		return nil, err
	}
	listener, err := listen()
	if err != nil {
		return nil, err
	}
	s.Endpoint = "http://" + listener.Addr().String()
	s.serve(listener)
	return s, nil
}

// Close stops the endpoint, and deletes the bucket.
func (s *Server) Close() {
	s.Stop()
	_, _ = s.Client().DeleteBucket(context.Background(), &s3.DeleteBucketInput{Bucket: &s.Bucket}) // only to free space early
}

func (s *Server) serve(listener net.Listener) {
	ctx, cancel := context.WithCancel(context.Background())
	s.stop = func() {
		listener.Close()
		cancel()
	}
	s.relaying.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.relaying.Go(func() { s.relay(ctx, conn) })
		}
	})
}

func (s *Server) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", s.weed.address)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() {
		client.Close()
		server.Close()
	})()
	s.relaying.Go(func() {
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	})
	_, _ = io.Copy(client, server)
}

// Stop cuts every connection to the endpoint and refuses new ones, as a crash would. It keeps the objects. A repeat is safe.
func (s *Server) Stop() {
	s.stop()
	s.relaying.Wait()
}

// Reopen is Stop, after which the same endpoint answers again.
func (s *Server) Reopen() error {
	s.Stop()
	listener, err := net.Listen("tcp", strings.TrimPrefix(s.Endpoint, "http://"))
	if err == nil {
		s.serve(listener)
	}
	return err
}

// Restart is Reopen for a server from Start.
func (s *Server) Restart() {
	s.t.Helper()
	testkit.Check(s.t, s.Reopen())
}

// Client works even while the endpoint is stopped.
func (s *Server) Client() *s3.Client { return s.weed.client() }

// Keys lists the objects of a bucket from Start.
func (s *Server) Keys() (keys []string) {
	s.t.Helper()
	for pages := s3.NewListObjectsV2Paginator(s.Client(), &s3.ListObjectsV2Input{Bucket: &s.Bucket}); pages.HasMorePages(); {
		for _, object := range testkit.Must(pages.NextPage(context.Background()))(s.t).Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys
}
