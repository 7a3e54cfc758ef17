import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import javax.management.InstanceNotFoundException;
import javax.management.JMException;
import javax.management.ObjectName;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/** Runs Debezium's MySQL connector, and writes its changes to Kafka as a Kafka Connect worker would. */
public final class Capture implements DebeziumEngine.ChangeConsumer<RecordChangeEvent<SourceRecord>> {
    private final JsonConverter keys = new JsonConverter();
    private final JsonConverter values = new JsonConverter();
    private final SimpleHeaderConverter headers = new SimpleHeaderConverter();
    private final KafkaProducer<byte[], byte[]> producer;

    private Capture(String brokers, String schemas) {
        keys.configure(Map.of("schemas.enable", schemas), true);
        values.configure(Map.of("schemas.enable", schemas), false);
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "enable.metrics.push", false);
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    /** The position in the binary log moves only when Kafka has the whole batch. */
    @Override
    public void handleBatch(
            List<RecordChangeEvent<SourceRecord>> changes,
            DebeziumEngine.RecordCommitter<RecordChangeEvent<SourceRecord>> committer)
            throws InterruptedException {
        List<Future<?>> sent = new ArrayList<>();
        for (var change : changes) sent.add(producer.send(convert(change.record())));
        try {
            for (var acknowledgement : sent) acknowledgement.get();
        } catch (ExecutionException error) {
            throw new IllegalStateException("Kafka did not take a change", error);
        }
        for (var change : changes) committer.markProcessed(change);
        committer.markBatchFinished();
    }

    private ProducerRecord<byte[], byte[]> convert(SourceRecord change) {
        String topic = change.topic();
        var record = new ProducerRecord<>(
                topic,
                keys.fromConnectData(topic, change.keySchema(), change.key()),
                values.fromConnectData(topic, change.valueSchema(), change.value()));
        for (var header : change.headers()) {
            byte[] value = headers.fromConnectHeader(topic, header.key(), header.schema(), header.value());
            record.headers().add(header.key(), value);
        }
        return record;
    }

    private static String required(Map<String, String> options, String name) {
        return Objects.requireNonNull(options.get(name), name + " is required");
    }

    private static Properties settings(Map<String, String> options) throws IOException {
        URI mysql = URI.create(required(options, "--mysql"));
        String[] login = mysql.getUserInfo().split(":", 2);
        Path state = Files.createDirectories(Path.of(required(options, "--state")));
        var settings = new Properties();
        settings.put("name", "capture");
        settings.put("connector.class", "io.debezium.connector.mysql.MySqlConnector");
        settings.put("database.hostname", mysql.getHost());
        settings.put("database.port", String.valueOf(mysql.getPort()));
        settings.put("database.user", login[0]);
        settings.put("database.password", login[1]);
        // Unlike that of any other capture, and of the stack's servers, which use their ports.
        settings.put("database.server.id", String.valueOf(100_000 + ProcessHandle.current().pid()));
        settings.put("database.include.list", required(options, "--database"));
        settings.put("topic.prefix", required(options, "--topic-prefix"));
        // They would go to a topic of their own.
        settings.put("include.schema.changes", "false");
        settings.put("offset.storage.file.filename", state.resolve("offsets").toString());
        settings.put("offset.flush.interval.ms", "0");
        settings.put("schema.history.internal", "io.debezium.storage.file.history.FileSchemaHistory");
        settings.put("schema.history.internal.file.filename", state.resolve("schema-history").toString());
        return settings;
    }

    private static boolean isStreaming(String prefix) throws JMException {
        var metrics = new ObjectName("debezium.mysql:type=connector-metrics,context=streaming,server=" + prefix);
        try {
            return (Boolean) ManagementFactory.getPlatformMBeanServer().getAttribute(metrics, "Connected");
        } catch (InstanceNotFoundException notYet) {
            return false;
        }
    }

    private static void exitWhenInputCloses() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException error) {
            error.printStackTrace();
        }
        System.exit(0);
    }

    /** Gives the engine a moment to save its position. */
    private static void stop(DebeziumEngine<?> engine) {
        CompletableFuture.runAsync(() -> {
            try {
                engine.close();
            } catch (IOException | IllegalStateException error) {
                System.err.println("could not stop the engine: " + error);
            }
        }).completeOnTimeout(null, 5, TimeUnit.SECONDS).join();
    }

    public static void main(String[] arguments) throws IOException, InterruptedException, JMException {
        Map<String, String> options = new HashMap<>();
        for (int i = 0; i < arguments.length; i += 2) options.put(arguments[i], arguments[i + 1]);
        var engine = DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
                .using(settings(options))
                .notifying(new Capture(required(options, "--brokers"), options.getOrDefault("--schemas", "true")))
                .using((succeeded, message, error) -> {
                    if (succeeded) return;
                    new IllegalStateException(message, error).printStackTrace();
                    Runtime.getRuntime().halt(1);
                })
                .build();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(engine)));
        new Thread(Capture::exitWhenInputCloses).start();
        new Thread(engine).start();
        while (!isStreaming(options.get("--topic-prefix"))) Thread.sleep(50);
        System.out.println("{\"streaming\": true}");
    }
}
