package build

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/filesync"
	"github.com/moby/buildkit/session/secrets/secretsprovider"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/build/child"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/util/dockerhost"
)

// cleanupTimeout is how long a stopped build may take to remove its files. The next build removes the rest.
const cleanupTimeout = 5 * time.Second

// Init runs the builder and exits when this process is the builder's child.
// Every main and TestMain that builds images calls it first.
func Init() {
	if os.Args[0] != child.Name {
		return
	}
	if err := child.Main(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", child.Name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Build builds an image. It leaves no process or mount behind, and touches
// req.Disk only if it succeeds. An error's first line is a summary; the rest
// gives detail and says what to do.
func (b *Builder) Build(ctx context.Context, req Request) (*Image, error) {
	return withMaskedSecrets(req, func(req Request) (*Image, error) { return b.build(ctx, req) })
}

func (b *Builder) build(ctx context.Context, req Request) (*Image, error) {
	job, err := b.newJob(req)
	if err != nil {
		return nil, err
	}
	source, err := openSource(req.Files)
	if err != nil {
		return nil, err
	}
	defer source.close()

	// The key lets a later build of this directory send only what changed.
	server, err := session.NewSession(ctx, req.Files.Root)
	if err != nil {
		return nil, err
	}
	server.Allow(&dockerLogins{given: req.Spec.Login})
	server.Allow(secretsprovider.FromMap(req.Spec.Secrets))
	server.Allow(filesync.NewFSSyncProvider(filesync.StaticDirSource(source.dirs)))
	sessionEnd, headers, err := serveSession(ctx, server)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	defer sessionEnd.Close()
	job.Build.SessionID, job.Build.SessionHeaders = server.ID(), headers

	defer os.Remove(job.Build.Disk)
	defer os.Remove(job.Build.Index)
	result, err := runGuarded(ctx, job, sessionEnd, req)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(job.Build.Disk, req.Disk); err != nil {
		return nil, err
	}
	if req.Indexed {
		_ = os.Rename(job.Build.Index, req.Disk+indexSuffix) // without one, the next disk is written in full
	}
	image := newImage(result.Config)
	image.DiskBytes, image.DiskCRC32C = result.Disk.Bytes, result.Disk.CRC32C
	return image, nil
}

// runGuarded stops a build that would fill the disk, and cleans up after one that was stopped for any reason.
func runGuarded(ctx context.Context, job child.Job, sessionEnd *os.File, req Request) (child.Result, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	guard, started := newDiskGuard(filepath.Dir(job.Dir)), time.Now()
	go guard.watch(ctx, stop)
	result, err := runChild(ctx, job, sessionEnd, req)
	if err != nil && (ctx.Err() != nil || guard.exceeded()) {
		os.Remove(job.Build.Disk) // first, since the databases need room
		cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		job.CleanUpSince = started
		_, _ = runChild(cleanupCtx, job, nil, Request{Group: req.Group})
	}
	return result, err
}

// Clear removes the cache, after any build that is running. A normal user
// cannot simply delete it, since its files belong to subordinate ids.
func (b *Builder) Clear(ctx context.Context) error {
	dir, err := filepath.Abs(b.Dir)
	if err != nil {
		return err
	}
	_, err = runChild(ctx, child.Job{Dir: dir}, nil, Request{})
	return err
}

func (b *Builder) newJob(req Request) (child.Job, error) {
	mirror, err := parseMirror(req.Mirror)
	if err != nil {
		return child.Job{}, err
	}
	runsc, err := exec.LookPath(b.Runsc)
	if err != nil {
		return child.Job{}, fmt.Errorf("cannot use sandpit-runsc: %w\nInstall it beside sandpit", err)
	}
	job := child.Job{Dir: b.Dir, Build: &child.Build{
		Runsc:         runsc,
		Disk:          req.Disk + ".partial",
		CacheBudget:   cmp.Or(b.CacheBudget, DefaultCacheBudget),
		CacheWait:     cmp.Or(b.CacheWait, DefaultCacheWait),
		Mirror:        mirror,
		Registries:    namedRegistries(mirror),
		StepDiskBytes: int64(req.Size.DiskGiB) << 30,
		Fresh:         req.Fresh,
		Spec:          req.Spec,
		Network:       egress.Access{Policy: req.Network, Grant: req.Egress},
	}}
	if b.LocalImages {
		// A remote engine could cost every build a long wait.
		if engine, err := dockerhost.Find(); err == nil && engine.Local() {
			job.Build.LocalEngine = &engine
		}
	}
	for _, path := range []*string{&job.Dir, &job.Build.Runsc, &job.Build.Disk} {
		if *path, err = filepath.Abs(*path); err != nil {
			return child.Job{}, err
		}
	}
	if req.Indexed {
		job.Build.Index = job.Build.Disk + indexSuffix
	}
	if req.Draft != "" {
		job.Build.Draft, err = filepath.Abs(req.Draft)
		job.Build.DraftIndex = job.Build.Draft + indexSuffix
	}
	return job, err
}

// parseMirror returns nil for no mirror.
func parseMirror(mirror string) (*url.URL, error) {
	if mirror == "" {
		return nil, nil
	}
	if !strings.Contains(mirror, "://") {
		mirror = "https://" + mirror
	}
	parsed, err := url.Parse(mirror)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" ||
		parsed.Hostname() == "" || parsed.User != nil || parsed.RawQuery != "" {
		// The value is left out, as it may hold a password.
		return nil, errors.New("the registry mirror is neither host[:port] nor an http or https URL\n" +
			"Write it like mirror.example.com:5000, and store any login with `docker login`")
	}
	return parsed, nil
}

// serveSession serves a session until it is closed. It returns the child's end of
// the connection, and the headers that identify the session.
func serveSession(ctx context.Context, server *session.Session) (*os.File, map[string][]string, error) {
	ours, theirs, err := process.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, nil, err
	}
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	dialHeaders := make(chan map[string][]string)
	dial := func(_ context.Context, _ string, headers map[string][]string) (net.Conn, error) {
		dialHeaders <- headers
		// HTTP/2 gives a client 10 s to speak, but the child may first have to wait
		// for another build. Closing the child's end also ends this wait.
		reader := bufio.NewReader(conn)
		_, _ = reader.Peek(1) // the server's next read gets any error too
		return peekedConn{conn, reader}, nil
	}
	go server.Run(ctx, dial) //nolint:errcheck // it fails only if dial does
	return theirs, <-dialHeaders, nil
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
