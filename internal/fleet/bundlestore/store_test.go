package bundlestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/bucket"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/testkit/s3server"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// smallChunk is the stored size of a file of a few bytes.
const smallChunk = 8 + 4096

type fixture struct {
	*Store
	t      *testing.T
	server *s3server.Server
	// pool is the test's own way into the database, where the table holders refers to bundles.
	pool *pgxpool.Pool
}

func newFixture(t *testing.T, databaseURL string) fixture {
	server := s3server.Start(t)
	db := testkit.Must(database.Open(t.Context(), databaseURL, slog.New(slog.DiscardHandler)))(t)
	t.Cleanup(db.Close)
	b := testkit.Must(bucket.Open(t.Context(), bucket.Options{
		URL: "s3://" + server.Bucket + "/fleet", Endpoint: server.Endpoint, AccessKeyID: server.AccessKeyID, SecretAccessKey: server.SecretAccessKey,
	}))(t)
	f := fixture{New(db, b), t, server, testkit.Must(pgxpool.New(context.Background(), databaseURL))(t)}
	t.Cleanup(f.pool.Close)
	f.exec(`CREATE TABLE holders ("the bundle" text PRIMARY KEY REFERENCES bundles)`)
	return f
}

func (f fixture) exec(sql string, args ...any) {
	f.t.Helper()
	testkit.Must(f.pool.Exec(f.t.Context(), sql, args...))(f.t)
}

func (f fixture) count(from string) (n int) {
	f.t.Helper()
	testkit.Check(f.t, f.pool.QueryRow(f.t.Context(), `SELECT count(*) FROM `+from).Scan(&n))
	return n
}

func (f fixture) newWorker() *bundle.Cache {
	return testkit.Must(bundle.OpenCache(bundle.Options{Dir: f.t.TempDir(), Store: f.Store}))(f.t)
}

func (f fixture) put(files map[string]string) (id string) {
	f.t.Helper()
	return testkit.Must(f.newWorker().PutSnapshot(f.t.Context(), testkit.WriteTree(f.t, f.t.TempDir(), files)))(f.t)
}

func (f fixture) fetch(id string) error {
	return f.newWorker().FetchSnapshot(f.t.Context(), id, f.t.TempDir())
}

func (f fixture) manifestOf(content string) bundle.Manifest {
	dir := testkit.WriteTree(f.t, f.t.TempDir(), map[string]string{"layer": content})
	file := testkit.Must(bundle.Describe(f.t.Context(), filepath.Join(dir, "layer")))(f.t)
	file.Name = "snapshot/layer"
	return bundle.Manifest{Files: []bundle.File{file}}
}

// sendZeros uploads the wrong bytes for the small chunks of an upload, which the server may or may not accept.
func (f fixture) sendZeros(upload bundle.Upload) {
	for _, put := range upload.Puts {
		request := testkit.Must(http.NewRequest(http.MethodPut, put.URL, strings.NewReader(strings.Repeat("\x00", smallChunk))))(f.t)
		for name, value := range put.Header {
			request.Header.Set(name, value)
		}
		testkit.Must(http.DefaultClient.Do(request))(f.t).Body.Close()
	}
}

func (f fixture) checkObjects(want int) {
	f.t.Helper()
	if keys := f.server.Keys(); len(keys) != want {
		f.t.Errorf("the bucket has %q, want %d objects", keys, want)
	}
}

func TestAnImageAndASaveReachAnotherWorker(t *testing.T) {
	f, ctx := newFixture(t, postgres.Database(t)), t.Context()
	disk := make([]byte, bundle.ChunkSpan+9)
	rand.Read(disk)
	files := map[string]string{
		"image/disk": string(disk), "image/snapshot/layer-1": "base", "image/snapshot/layers": "index",
		"programs/ab/sandpit-runsc": "program", "programs/ab/init.erofs": "init",
	}
	from := testkit.WriteTree(t, t.TempDir(), files)
	builder := f.newWorker()
	put := func() (string, error) {
		return builder.PutImage(ctx, filepath.Join(from, "image"), filepath.Join(from, "programs/ab"))
	}
	if _, err := put(); !fault.Denied.Has(err) {
		t.Fatalf("an unknown program got %v", err)
	}
	for range 2 {
		testkit.Check(t, f.TrustPrograms(ctx, filepath.Join(from, "programs/ab/sandpit-runsc")))
	}
	image := testkit.Must(put())(t)
	testkit.Check(t, f.Commit(ctx, image))
	snapshot := f.put(map[string]string{"layer-1": "base", "layer-2": "more", "layers": "new index"})
	f.checkObjects(8)

	f.server.Stop()
	saved := testkit.Must(f.WithSnapshot(ctx, image, snapshot))(t)
	if diskBytes, snapshotBytes, err := f.Sizes(ctx, saved); diskBytes != int64(len(disk)) || snapshotBytes != 3*smallChunk {
		t.Errorf("the sizes are %d and %d: %v", diskBytes, snapshotBytes, err)
	}
	if bytes, err := f.SnapshotBytes(ctx, []string{image, snapshot, saved, "none\x00"}); bytes != 4*smallChunk {
		t.Errorf("the snapshots take %d bytes: %v", bytes, err)
	}
	if _, err := f.WithSnapshot(ctx, snapshot, image); !fault.Invalid.Has(err) {
		t.Errorf("a save with no disk got %v", err)
	}
	testkit.Check(t, builder.FetchImage(ctx, image, t.TempDir(), t.TempDir()))
	if err := f.fetch(snapshot); !fault.Unavailable.Has(err) || strings.Contains(err.Error(), "X-Amz") {
		t.Errorf("with the bucket down, a fetch got %v", err)
	}
	f.server.Restart()

	f.exec(`INSERT INTO holders VALUES ($1)`, saved)
	testkit.Check(t, f.Sweep(ctx, 0))
	f.checkObjects(7)
	to := t.TempDir()
	testkit.Check(t, f.newWorker().FetchImage(ctx, saved, filepath.Join(to, "image"), filepath.Join(to, "programs")))
	files["image/snapshot/layer-2"], files["image/snapshot/layers"] = "more", "new index"
	for name, want := range files {
		if string(testkit.Must(os.ReadFile(filepath.Join(to, name)))(t)) != want {
			t.Errorf("%s has changed", name)
		}
	}
}

func TestAWrongUploadSpoilsNobodyElses(t *testing.T) {
	f, ctx := newFixture(t, postgres.Database(t)), t.Context()
	bad := testkit.Must(f.Begin(ctx, f.manifestOf("pages")))(t)
	for _, step := range []string{"nothing", "other bytes"} {
		if err := f.Commit(ctx, bad.ID); !fault.Conflict.Has(err) {
			t.Errorf("after it sent %s, a commit got %v", step, err)
		}
		f.sendZeros(bad)
	}
	if _, err := f.Open(ctx, bad.ID); !fault.NotFound.Has(err) || testkit.Must(f.IsCommitted(ctx, bad.ID))(t) {
		t.Errorf("an unfinished bundle can be used: %v", err)
	}
	good := f.put(map[string]string{"layer": "pages"})
	f.sendZeros(bad)
	testkit.Check(t, f.fetch(good))
	if again := testkit.Must(f.Begin(ctx, f.manifestOf("pages")))(t); len(again.Puts) > 0 {
		t.Error("a worker may write a chunk that others use")
	}
	if _, err := f.Begin(ctx, bundle.Manifest{Files: []bundle.File{{Name: "../disk"}}}); !fault.Invalid.Has(err) {
		t.Errorf("a bad name got %v", err)
	}
	if err := f.Commit(ctx, "none\x00"); !fault.NotFound.Has(err) {
		t.Errorf("an unknown bundle got %v", err)
	}
}

func TestALostChunkIsNoOutage(t *testing.T) {
	f := newFixture(t, postgres.Database(t))
	id := f.put(map[string]string{"layer": "pages"})
	testkit.Must(f.server.Client().DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &f.server.Bucket, Key: &f.server.Keys()[0]}))(t)
	err := f.fetch(id)
	testkit.Contains(t, fmt.Sprint(err), "missing from the bucket")
	if !errors.Is(err, bundle.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
