// Package decode reads the input of sandpit's own routes. Its errors blame the caller.
package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Body reads to the end, where a signed hash is checked.
func Body(r *http.Request) ([]byte, error) {
	body, err := connlimit.ReadAll(r, wire.MaxBodyBytes+1)
	if len(body) > wire.MaxBodyBytes {
		return nil, fault.Invalid.Errorf("The request body is larger than %d bytes", wire.MaxBodyBytes)
	}
	return body, BodyFault(err)
}

// BodyFault blames the caller for a body that could not be read.
func BodyFault(err error) error {
	if _, refused := errors.AsType[*sigv4.Error](err); refused || err == nil || fault.Throttled.Has(err) {
		return err
	}
	return fault.Invalid.Errorf("The request body was refused: %v", err)
}

// JSON leaves input as it is if the body is empty.
func JSON(r *http.Request, operation string, input any) error {
	body, err := Body(r)
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if err != nil || len(body) == 0 {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(input); err != nil {
		return fault.Invalid.Errorf("The request body is not the JSON of %s: %.300v", operation, err)
	}
	if decoder.InputOffset() < int64(len(body)) {
		return fault.Invalid.Errorf("The request body goes on after its JSON")
	}
	return nil
}

// Flag reads a query parameter, which is false if it is left out.
func Flag(r *http.Request, name string) (bool, error) {
	given := r.URL.Query().Get(name)
	value, err := strconv.ParseBool(given)
	if err != nil && given != "" {
		return false, fault.Invalid.Errorf("%s must be true or false", name)
	}
	return value, nil
}
