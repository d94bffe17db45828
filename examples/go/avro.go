package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hamba/avro/v2"
)

// In a zone with a schema registry, an answer starts with a zero and its schema's id.
const wirePrefixBytes = 5

// load returns a schema and the header of its single-object encoding: C3 01 and its fingerprint.
func load(path string) (avro.Schema, []byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	schema, err := avro.ParseBytesWithCache(text, "", &avro.SchemaCache{})
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	fingerprint, err := schema.FingerprintUsing(avro.CRC64AvroLE)
	return schema, append([]byte{0xC3, 0x01}, fingerprint...), err
}

func encode(folder, name string, record any) ([]byte, error) {
	schema, header, err := load(filepath.Join(folder, name+".avsc"))
	if err != nil {
		return nil, err
	}
	body, err := avro.Marshal(schema, record)
	return append(header, body...), err
}

// decode needs no fingerprint and no registry. Later releases only add fields at the end of an
// answer, and Unmarshal leaves the bytes that it has no field for.
func decode(folder, name string, value []byte, record any) error {
	schema, header, err := load(filepath.Join(folder, name+".avsc"))
	switch {
	case err != nil:
		return err
	case len(value) > len(header) && bytes.HasPrefix(value, header[:2]):
		return avro.Unmarshal(schema, value[len(header):], record)
	case len(value) > wirePrefixBytes && value[0] == 0:
		return avro.Unmarshal(schema, value[wirePrefixBytes:], record)
	}
	return errors.New("the answer is not Avro")
}
