// Asks Berth for one VM and prints the answer. All that it knows of Berth is in the .avsc files.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Fields that these types leave out take their defaults when written, and are skipped when read.
type request struct {
	Op        string `avro:"op"`
	RequestID string `avro:"request_id"`
	Tenant    string `avro:"tenant"`
	VMs       []vm   `avro:"vms"`
}

type vm struct {
	ID   string     `avro:"vm_id"`
	Size *resources `avro:"size"`
}

type resources struct {
	CPUMillis   int64 `avro:"cpu_millis"`
	MemoryBytes int64 `avro:"memory_bytes"`
}

type decision struct {
	Outcome string `avro:"outcome"`
	Reason  string `avro:"reason"`
	VMs     []struct {
		ID        string `avro:"vm_id"`
		MachineID string `avro:"machine_id"`
	} `avro:"vms"`
}

var (
	bootstrap = flag.String("bootstrap", "127.0.0.1:9092", "where Kafka is")
	prefix    = flag.String("prefix", "berth", "the start of every topic's name")
	zone      = flag.String("zone", "default", "the zone")
	schemas   = flag.String("schemas", "../../schemas/avsc", "the folder of .avsc files")
	tenant    = flag.String("tenant", "default", "whose VM it is")
	vmID      = flag.String("vm", "web-1", "the VM's id")
	cores     = flag.Int64("cpu", 2, "cores")
	memoryGiB = flag.Int64("memory", 4, "GiB of memory")
	requestID = flag.String("request-id", "", "give an earlier request's id to retry it")
	timeout   = flag.Duration("timeout", 30*time.Second, "how long to wait for the answer")
)

func main() {
	flag.Parse()
	if *requestID == "" {
		*requestID = rand.Text()
	}
	size := &resources{CPUMillis: *cores * 1000, MemoryBytes: *memoryGiB << 30}
	answer, err := ask(request{"create", *requestID, *tenant, []vm{{*vmID, size}}})
	if err != nil {
		fmt.Fprintf(os.Stderr, "request %s: %v\n", *requestID, err)
		os.Exit(2)
	}
	if answer.Outcome != "placed" {
		fmt.Printf("%s: %s\n", answer.Outcome, answer.Reason)
		os.Exit(1)
	}
	for _, placed := range answer.VMs {
		fmt.Printf("%s placed on %s\n", placed.ID, placed.MachineID)
	}
}

func ask(wanted request) (answer decision, err error) {
	value, err := encode(*schemas, "requests", wanted)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	defer cancel()
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(*bootstrap, ",")...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), // or it would see answers that were never given
	)
	if err != nil {
		return answer, err
	}
	defer client.Close()

	// Listen first, so that the answer cannot slip by. A retry is answered in `repeats`.
	ends, err := kadm.NewClient(client).ListCommittedOffsets(ctx, topic("decisions"), topic("repeats"))
	if err = errors.Join(err, ends.Error()); err != nil {
		return answer, fmt.Errorf("cannot read %s: %w", topic("decisions"), err)
	}
	client.AddConsumePartitions(ends.KOffsets())

	// The default partitioner is Java's, which keeps a tenant's requests in order.
	record := &kgo.Record{Topic: topic("requests"), Key: []byte(wanted.Tenant), Value: value}
	if err = client.ProduceSync(ctx, record).FirstErr(); err != nil {
		return answer, err
	}
	key := strings.NewReplacer("%", "%25", "/", "%2F").Replace(wanted.Tenant) + "/" + wanted.RequestID
	for {
		fetches := client.PollFetches(ctx)
		for found := range fetches.RecordsAll() {
			if string(found.Key) == key {
				err = decode(*schemas, "decisions", found.Value, &answer)
				return answer, err
			}
		}
		if err = fetches.Err(); err != nil {
			return answer, fmt.Errorf("no answer yet, so retry with the same id: %w", err)
		}
	}
}

func topic(name string) string {
	return *prefix + "." + *zone + "." + name
}
