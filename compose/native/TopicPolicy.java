import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Caps the size of a new topic's records at 8 MiB, as Confluent Cloud does. */
public class TopicPolicy implements CreateTopicPolicy {
    private static final long LIMIT = 8 << 20;

    @Override
    public void validate(RequestMetadata topic) {
        String bytes = topic.configs().get("max.message.bytes");
        if (bytes != null && Long.parseLong(bytes) > LIMIT) {
            throw new PolicyViolationException("max.message.bytes of " + bytes + " is over the limit of " + LIMIT);
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
