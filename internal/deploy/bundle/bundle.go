// Package bundle writes and reads a packaged service: a directory with its
// template and zips, laid out as Serverless Framework's .serverless is.
package bundle

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// DefaultDir is where a service is packaged, relative to its own directory.
const DefaultDir = ".serverless"

const (
	templateFile = "cloudformation-template-update-stack.json"
	stateFile    = "serverless-state.json"
	uploadsFile  = "sandboxes-uploads.json"
	zipDir       = "sandboxes"
	functionDir  = "functions"
)

// Bundle is a packaged service. Its directory is locked until [Bundle.Release].
type Bundle struct {
	Dir          string
	Template     []byte
	Zips         []Zip // of sandboxes
	FunctionZips []Zip
	Target       Target

	lock *flock.Flock
}

// Zip is the artifact of one sandbox, or the code of one or more functions.
type Zip struct {
	Name string `json:"name"`
	Key  string `json:"key"`
	File string `json:"file"` // relative to the bundle, with forward slashes

	Hash string `json:"-"` // SHA-256, in hex
}

// Target is what a bundle was made for.
type Target struct {
	Service string `json:"service"`
	Stage   string `json:"stage"`
	Region  string `json:"region"`
	// Bucket is the one that the template names. It is empty for one in the stack.
	Bucket string `json:"bucket,omitempty"`
	// SharedBucket says that Bucket is the account's shared one, which may not exist yet.
	SharedBucket bool `json:"sharedBucket,omitempty"`
}

// state is the content of stateFile. It omits the resolved configuration, which can hold secrets.
type state struct {
	Target       *Target `json:"sandpit"`
	FunctionZips []Zip   `json:"sandpitFunctionZips,omitempty"`
}

// Open opens one of the bundle's files, and follows no link out of it.
func (b *Bundle) Open(name string) (*os.File, error) {
	return os.OpenInRoot(b.Dir, filepath.FromSlash(name))
}

// Read returns the bundle in dir, having checked that it is whole and was made for service.
func Read(ctx context.Context, dir string, service *config.Service, note func(format string, args ...any)) (*Bundle, error) {
	lock, err := lockDir(ctx, dir, note)
	if err != nil {
		return nil, err
	}
	b := &Bundle{Dir: dir, lock: lock}
	if err := b.read(service); err != nil {
		b.Release()
		return nil, fmt.Errorf("the package in %s cannot be deployed: %w\n`sandpit package` makes a new one", dir, err)
	}
	return b, nil
}

func (b *Bundle) read(service *config.Service) error {
	var saved state
	if _, err := b.readJSON(stateFile, &saved); err != nil {
		return err
	}
	if saved.Target == nil {
		return errors.New("sandpit did not make it")
	}
	b.Target, b.FunctionZips = *saved.Target, saved.FunctionZips
	if t := b.Target; t.Service != service.Name || t.Stage != service.Stage || t.Region != service.Region {
		return fmt.Errorf("it is of %s with --stage %s --region %s, not of %s with --stage %s --region %s",
			t.Service, t.Stage, t.Region, service.Name, service.Stage, service.Region)
	}
	var err error
	if b.Template, err = b.readJSON(templateFile, &struct{}{}); err != nil {
		return err
	}
	if _, err := b.readJSON(uploadsFile, &b.Zips); err != nil {
		return err
	}
	for i := range b.Zips {
		if err := b.verify(&b.Zips[i], template.ArtifactPrefix(service)); err != nil {
			return err
		}
	}
	for i := range b.FunctionZips {
		if err := b.verify(&b.FunctionZips[i], template.FunctionPrefix(service)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bundle) readJSON(name string, into any) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join(b.Dir, name))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return text, nil
}

// verify checks a zip's hash, because a key is uploaded only once: a wrong zip would never be replaced.
func (b *Bundle) verify(zip *Zip, keyPrefix string) error {
	if !filepath.IsLocal(filepath.FromSlash(zip.File)) {
		return fmt.Errorf("it names the zip %q, which is outside it", zip.File)
	}
	if !strings.HasPrefix(zip.Key, keyPrefix) {
		return fmt.Errorf("%s has the key %q, which is not under %s", zip.File, zip.Key, keyPrefix)
	}
	file, err := b.Open(zip.File)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	zip.Hash = hex.EncodeToString(hash.Sum(nil))
	if !strings.HasSuffix(zip.Key, zip.Hash+".zip") {
		return fmt.Errorf("%s has changed since it was packaged", zip.File)
	}
	return nil
}
