package config

import (
	"errors"
	"io"
)

// AWS looks up the variables whose values are stored on AWS. Load calls it only for values that it reads, at most once for
// each, and never concurrently. An implementation supplies its own context and timeouts.
//
// For a missing parameter, stack or object, the error must wrap [ErrNotFound]. Any other error stops a load, unless the load
// is Local and the variable has a fallback.
type AWS interface {
	// AccountID returns the caller's account.
	AccountID(session Session) (string, error)
	// Parameter returns a parameter of Systems Manager.
	Parameter(session Session, name string, decrypt bool) (Parameter, error)
	// StackOutputs returns a stack's outputs by key.
	StackOutputs(session Session, stack string) (map[string]string, error)
	// Object opens an object in S3. Load closes it.
	Object(session Session, bucket, key string) (io.ReadCloser, error)
}

// ErrNotFound is what [AWS] returns for something that does not exist.
var ErrNotFound = errors.New("not found")

// Session holds the region and the credential settings of a lookup.
type Session struct {
	Region  string            // the service's, unless the variable names another
	Profile string            // as in Service
	Dotenv  map[string]string // as in Service; may hold credentials and other settings of the SDK
}

// Parameter is a parameter of Systems Manager.
type Parameter struct {
	Type  string // "String", "StringList" or "SecureString"
	Value string
}

// Session returns the settings with which the service reaches AWS.
func (s *Service) Session() Session {
	return Session{Region: s.Region, Profile: s.Profile, Dotenv: s.Dotenv}
}
