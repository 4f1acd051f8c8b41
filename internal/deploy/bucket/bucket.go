// Package bucket keeps one stage's zips and deployment folders in S3. It
// touches no key outside that stage's prefix.
package bucket

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// deleteBatch is the most keys that one DeleteObjects takes.
const deleteBatch = 1000

// Bucket is one stage's part of a deployment bucket.
type Bucket struct {
	Name    string
	api     *s3.Client
	service *config.Service
}

// New returns a Bucket. It does not call AWS.
func New(settings aws.Config, service *config.Service, name string) *Bucket {
	return &Bucket{Name: name, api: account.S3(settings), service: service}
}

// ErrMissing is what [Bucket.Check] finds of a bucket that has not been created.
var ErrMissing = errors.New("does not exist")

// Check reports why the bucket cannot be deployed from.
func (b *Bucket) Check(ctx context.Context) error {
	found, err := b.api.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.Name})
	switch {
	case isMissing(err):
		return fmt.Errorf("the deployment bucket %s %w\nCreate it in %s, or name none to have one made", b.Name, ErrMissing, b.service.Region)
	case account.HasCode(err, "MovedPermanently", "PermanentRedirect"), err == nil && found.BucketRegion != nil && *found.BucketRegion != b.service.Region:
		return fmt.Errorf("the deployment bucket %s is not in %s\nName one in the service's region", b.Name, b.service.Region)
	case err != nil:
		return fmt.Errorf("checking the deployment bucket %s: %w", b.Name, err)
	}
	return nil
}

func isMissing(err error) bool { return account.HasCode(err, "NotFound", "NoSuchBucket", "NoSuchKey") }

// Objects holds the time at which each key was written.
type Objects map[string]time.Time

// List returns the stage's objects. A missing bucket has none.
func (b *Bucket) List(ctx context.Context) (Objects, error) {
	objects := Objects{}
	input := &s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: aws.String(template.StagePrefix(b.service))}
	for pages := s3.NewListObjectsV2Paginator(b.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if isMissing(err) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("listing the bucket %s: %w", b.Name, err)
		}
		for _, object := range page.Contents {
			objects[aws.ToString(object.Key)] = aws.ToTime(object.LastModified)
		}
	}
	return objects, nil
}

// Put uploads an object with the configured encryption. It fails if the body's SHA-256 is not sum.
func (b *Bucket) Put(ctx context.Context, key, contentType string, body io.ReadSeeker, sum []byte) error {
	if err := verify(body, sum); err != nil {
		return fmt.Errorf("uploading s3://%s/%s: %w", b.Name, key, err)
	}
	checksum := base64.StdEncoding.EncodeToString(sum)
	encryption := b.service.Deployment.Bucket.Encryption
	if encryption.KMSKeyID != "" && encryption.ServerSideEncryption == "" { // S3 refuses a key without its algorithm
		encryption.ServerSideEncryption = string(types.ServerSideEncryptionAwsKms)
	}
	input := &s3.PutObjectInput{
		Bucket: &b.Name, Key: &key, Body: body, ContentType: &contentType,
		ChecksumSHA256:       &checksum, // so S3 refuses what changes from here on
		Metadata:             map[string]string{"filesha256": checksum},
		ServerSideEncryption: types.ServerSideEncryption(encryption.ServerSideEncryption),
		SSEKMSKeyId:          account.Optional(encryption.KMSKeyID),
	}
	input.SSECustomerAlgorithm, input.SSECustomerKey, input.SSECustomerKeyMD5 = b.customerKey()
	if _, err := b.api.PutObject(ctx, input); err != nil {
		return fmt.Errorf("uploading s3://%s/%s: %w", b.Name, key, err)
	}
	return nil
}

// verify checks the hash first, because a key is uploaded only once: a wrong zip would never be replaced.
func verify(body io.ReadSeeker, sum []byte) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, body); err != nil {
		return err
	}
	if !bytes.Equal(hash.Sum(nil), sum) {
		return errors.New("the file has changed since it was packaged\nPackage and deploy again")
	}
	_, err := body.Seek(0, io.SeekStart)
	return err
}

// get returns nothing for a missing object.
func (b *Bucket) get(ctx context.Context, key string) ([]byte, error) {
	input := &s3.GetObjectInput{Bucket: &b.Name, Key: &key}
	input.SSECustomerAlgorithm, input.SSECustomerKey, input.SSECustomerKeyMD5 = b.customerKey()
	object, err := b.api.GetObject(ctx, input)
	if isMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading s3://%s/%s: %w", b.Name, key, err)
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}

// customerKey returns the headers of SSE-C. The configuration has the key either plain or in base64.
func (b *Bucket) customerKey() (algorithm, key, keyMD5 *string) {
	const keyBytes = 32
	encryption := b.service.Deployment.Bucket.Encryption
	if encryption.CustomerKey == "" {
		return nil, nil, nil
	}
	plain, err := base64.StdEncoding.DecodeString(encryption.CustomerKey)
	if err != nil || len(plain) != keyBytes {
		plain = []byte(encryption.CustomerKey)
	}
	if encryption.CustomerKeyMD5 == "" {
		sum := md5.Sum(plain)
		encryption.CustomerKeyMD5 = base64.StdEncoding.EncodeToString(sum[:])
	}
	return account.Optional(encryption.CustomerAlgorithm), aws.String(base64.StdEncoding.EncodeToString(plain)), &encryption.CustomerKeyMD5
}

// url returns the address at which CloudFormation finds an object.
func (b *Bucket) url(ctx context.Context, key string) (string, error) {
	options := b.api.Options()
	endpoint, err := options.EndpointResolverV2.ResolveEndpoint(ctx, s3.EndpointParameters{
		Bucket: &b.Name, Region: &options.Region, Endpoint: options.BaseEndpoint, ForcePathStyle: &options.UsePathStyle,
	})
	return endpoint.URI.String() + (&url.URL{Path: "/" + key}).EscapedPath(), err
}

// Empty deletes the stage's objects, after printing how many there are.
func (b *Bucket) Empty(ctx context.Context, note func(format string, args ...any)) error {
	objects, err := b.choose(ctx, func(string) bool { return true })
	if err != nil || len(objects) == 0 {
		return err
	}
	noun := "objects"
	if len(objects) == 1 {
		noun = "object"
	}
	note("Deleting %d %s from s3://%s/%s", len(objects), noun, b.Name, template.StagePrefix(b.service))
	return b.deleteAll(ctx, objects)
}

func (b *Bucket) deleteWhere(ctx context.Context, shouldDelete func(key string) bool) error {
	objects, err := b.choose(ctx, shouldDelete)
	if err != nil {
		return err
	}
	return b.deleteAll(ctx, objects)
}

// choose lists the objects to delete. It keeps any that the configuration names as an s3:// artifact.
func (b *Bucket) choose(ctx context.Context, shouldDelete func(key string) bool) ([]types.ObjectIdentifier, error) {
	objects, err := b.deletable(ctx)
	return slices.DeleteFunc(objects, func(object types.ObjectIdentifier) bool {
		return !shouldDelete(*object.Key) || slices.ContainsFunc(b.service.Sandboxes, func(s config.Sandbox) bool {
			return s.Artifact == "s3://"+b.Name+"/"+*object.Key
		})
	}), err
}

func (b *Bucket) deleteAll(ctx context.Context, objects []types.ObjectIdentifier) error {
	for batch := range slices.Chunk(objects, deleteBatch) {
		result, err := b.api.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &b.Name, Delete: &types.Delete{Objects: batch, Quiet: aws.Bool(true)}})
		if err != nil {
			return fmt.Errorf("deleting from the bucket %s: %w", b.Name, err)
		}
		if len(result.Errors) > 0 {
			first := result.Errors[0]
			return fmt.Errorf("%d objects could not be deleted, such as s3://%s/%s: %s\nThe caller needs permission for s3:DeleteObject and s3:DeleteObjectVersion",
				len(result.Errors), b.Name, aws.ToString(first.Key), aws.ToString(first.Message))
		}
	}
	return nil
}

// deletable lists the stage's objects. In a versioned bucket it lists every version, since old ones are still billed.
func (b *Bucket) deletable(ctx context.Context) (found []types.ObjectIdentifier, err error) {
	if !b.service.Deployment.Bucket.Versioning && !strings.HasPrefix(b.Name, sharedPrefix) {
		objects, err := b.List(ctx)
		for key := range objects {
			found = append(found, types.ObjectIdentifier{Key: &key})
		}
		return found, err
	}
	input := &s3.ListObjectVersionsInput{Bucket: &b.Name, Prefix: aws.String(template.StagePrefix(b.service))}
	for pages := s3.NewListObjectVersionsPaginator(b.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if isMissing(err) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("listing the bucket %s: %w", b.Name, err)
		}
		for _, version := range page.Versions {
			found = append(found, types.ObjectIdentifier{Key: version.Key, VersionId: version.VersionId})
		}
		for _, marker := range page.DeleteMarkers {
			found = append(found, types.ObjectIdentifier{Key: marker.Key, VersionId: marker.VersionId})
		}
	}
	return found, nil
}
