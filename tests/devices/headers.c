/* Holds our declarations of the device's interface, on which the stand-ins rest too, to Qualcomm's own headers. It only
 * has to compile: `make test-headers QNN_HEADERS=<sdk>/include/QNN`. */
#include "qnn/abi_device.h"
#include "qnn/abi_system.h"

#if __has_include(<QnnInterface.h>)
#include <HTP/QnnHtpContext.h>
#include <HTP/QnnHtpDevice.h>
#include <HTP/QnnHtpGraph.h>
#include <HTP/QnnHtpMem.h>
#include <QnnInterface.h>
#include <System/QnnSystemInterface.h>
/* after the others, as it includes nothing */
#include <HTP/QnnHtpSystemContext.h>

#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours)
#define FIELD(Ours, ours, Theirs, theirs) SAME(offsetof(Ours, ours), offsetof(Theirs, theirs))

SAME(ABI_ERROR_MEMORY, QNN_CONTEXT_ERROR_MEM_ALLOC);
SAME(ABI_ERROR_RESTARTED, QNN_COMMON_ERROR_SYSTEM_COMMUNICATION);
SAME(ABI_ERROR_RESOURCES, QNN_COMMON_ERROR_RESOURCE_UNAVAILABLE);
SAME(ABI_ERROR_RESTART_FAILED, QNN_COMMON_ERROR_SYSTEM_COMMUNICATION_FATAL);
SAME(ABI_ERROR_MAPPING, QNN_MEM_ERROR_MAPPING);

FIELD(AbiFunctions, mem_register, QNN_INTERFACE_VER_TYPE, memRegister);
FIELD(AbiFunctions, mem_deregister, QNN_INTERFACE_VER_TYPE, memDeRegister);
FIELD(AbiFunctions, device_get_platform, QNN_INTERFACE_VER_TYPE, deviceGetPlatformInfo);
FIELD(AbiFunctions, device_free_platform, QNN_INTERFACE_VER_TYPE, deviceFreePlatformInfo);
FIELD(AbiFunctions, device_get_infrastructure, QNN_INTERFACE_VER_TYPE, deviceGetInfrastructure);

SAME(ABI_ON_CHIP, QNN_HTP_DEVICE_TYPE_ON_CHIP);
SAME(sizeof(AbiHardware), sizeof(QnnDevice_HardwareDeviceInfo_t));
FIELD(AbiPlatform, count, QnnDevice_PlatformInfo_t, v1.numHwDevices);
FIELD(AbiPlatform, hardware, QnnDevice_PlatformInfo_t, v1.hwDevices);
FIELD(AbiHardware, facts, QnnDevice_HardwareDeviceInfo_t, v1.deviceInfoExtension);
FIELD(AbiHtpFacts, vtcm_mb, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.vtcmSize);
FIELD(AbiHtpFacts, soc, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.socModel);
FIELD(AbiHtpFacts, arch, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.arch);

SAME(ABI_INFRASTRUCTURE_POWER, QNN_HTP_DEVICE_INFRASTRUCTURE_TYPE_PERF);
FIELD(AbiInfrastructure, create_voter, QnnHtpDevice_Infrastructure_t, perfInfra.createPowerConfigId);
FIELD(AbiInfrastructure, destroy_voter, QnnHtpDevice_Infrastructure_t, perfInfra.destroyPowerConfigId);
FIELD(AbiInfrastructure, vote, QnnHtpDevice_Infrastructure_t, perfInfra.setPowerConfig);
SAME(ABI_VOTE_CLOCKS, QNN_HTP_PERF_INFRASTRUCTURE_POWER_CONFIGOPTION_DCVS_V3);
SAME(ABI_VOTE_POLLING, QNN_HTP_PERF_INFRASTRUCTURE_POWER_CONFIGOPTION_RPC_POLLING_TIME);
FIELD(AbiVote, clocks, QnnHtpPerfInfrastructure_PowerConfig_t, dcvsV3Config);
FIELD(AbiVote, polling_us, QnnHtpPerfInfrastructure_PowerConfig_t, rpcPollingTimeConfig);
FIELD(AbiClocks, scales.value, QnnHtpPerfInfrastructure_DcvsV3_t, dcvsEnable);
FIELD(AbiClocks, governor, QnnHtpPerfInfrastructure_DcvsV3_t, powerMode);
FIELD(AbiClocks, wake_us.value, QnnHtpPerfInfrastructure_DcvsV3_t, sleepLatency);
FIELD(AbiClocks, bus.target, QnnHtpPerfInfrastructure_DcvsV3_t, busVoltageCornerTarget);
FIELD(AbiClocks, core.most, QnnHtpPerfInfrastructure_DcvsV3_t, coreVoltageCornerMax);
SAME(ABI_GOVERNOR_SAVING, QNN_HTP_PERF_INFRASTRUCTURE_POWERMODE_POWER_SAVER_MODE);
SAME(ABI_GOVERNOR_PERFORMANCE, QNN_HTP_PERF_INFRASTRUCTURE_POWERMODE_PERFORMANCE_MODE);
SAME(ABI_CORNER_DISABLED, DCVS_VOLTAGE_CORNER_DISABLE);
SAME(ABI_CORNER_SVS2, DCVS_VOLTAGE_VCORNER_SVS2);
SAME(ABI_CORNER_SVS, DCVS_VOLTAGE_VCORNER_SVS);
SAME(ABI_CORNER_SVS_PLUS, DCVS_VOLTAGE_VCORNER_SVS_PLUS);
SAME(ABI_CORNER_NOMINAL, DCVS_VOLTAGE_VCORNER_NOM);
SAME(ABI_CORNER_NOMINAL_PLUS, DCVS_VOLTAGE_VCORNER_NOM_PLUS);
SAME(ABI_CORNER_TURBO, DCVS_VOLTAGE_VCORNER_TURBO);
SAME(ABI_CORNER_HIGHEST, DCVS_VOLTAGE_VCORNER_MAX_VOLTAGE_CORNER);

SAME(ABI_TENSOR_BY_HANDLE, QNN_TENSORMEMTYPE_MEMHANDLE);
SAME(ABI_MEMORY_OF_BACKEND, QNN_MEM_TYPE_CUSTOM);
SAME(ABI_HTP_SHARED_BUFFER, QNN_HTP_MEM_SHARED_BUFFER);
FIELD(AbiTensor, memory_kind, Qnn_Tensor_t, v1.memType);
FIELD(AbiTensor, data, Qnn_Tensor_t, v1.memHandle);
FIELD(AbiMemory, shape, Qnn_MemDescriptor_t, memShape.dimSize);
FIELD(AbiMemory, type, Qnn_MemDescriptor_t, dataType);
FIELD(AbiMemory, kind, Qnn_MemDescriptor_t, memType);
FIELD(AbiMemory, place, Qnn_MemDescriptor_t, customInfo);
FIELD(AbiHtpMemory, size, QnnMemHtp_Descriptor_t, size);
FIELD(AbiHtpMemory, descriptor, QnnMemHtp_Descriptor_t, sharedBufferConfig.fd);
FIELD(AbiHtpMemory, offset, QnnMemHtp_Descriptor_t, sharedBufferConfig.offset);

SAME(ABI_LOG_WARNING, QNN_LOG_LEVEL_WARN);
SAME(ABI_SOC_UNKNOWN, QNN_SOC_MODEL_UNKNOWN);
SAME(ABI_SOC_DYNAMIC, QNN_SOC_MODEL_DYNAMIC_SDM);
SAME(ABI_VOTE_LATENCY, QNN_HTP_PERF_INFRASTRUCTURE_POWER_CONFIGOPTION_RPC_CONTROL_LATENCY);
FIELD(AbiVote, latency_us, QnnHtpPerfInfrastructure_PowerConfig_t, rpcControlLatencyConfig);
SAME(ABI_HTP_HVX_THREADS, QNN_HTP_GRAPH_CONFIG_OPTION_NUM_HVX_THREADS);
FIELD(AbiHtpGraphSetting, value, QnnHtpGraph_CustomConfig_t, numHvxThreads);
SAME(ABI_HTP_PREPARES_ONLY, QNN_HTP_CONTEXT_CONFIG_OPTION_PREPARE_ONLY);
SAME(ABI_HTP_SPILL_GROUP, QNN_HTP_CONTEXT_CONFIG_OPTION_REGISTER_MULTI_CONTEXTS);
FIELD(AbiHtpContextSetting, is_on, QnnHtpContext_CustomConfig_t, isPrepareOnly);
FIELD(AbiHtpContextSetting, group.first_context, QnnHtpContext_CustomConfig_t, groupRegistration.firstGroupHandle);
FIELD(AbiHtpContextSetting, group.spill_bytes, QnnHtpContext_CustomConfig_t, groupRegistration.maxSpillFillBuffer);

FIELD(AbiSystemProvider, functions, QnnSystemInterface_t, QNN_SYSTEM_INTERFACE_VER_NAME);
FIELD(AbiSystemFunctions, describe, QNN_SYSTEM_INTERFACE_VER_TYPE, systemContextGetMetaData);
FIELD(AbiSystemFunctions, destroy, QNN_SYSTEM_INTERFACE_VER_TYPE, systemContextFree);
FIELD(AbiBinaryInfo, graphs, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.graphs);
FIELD(AbiBinaryInfo, htp, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.contextMetadata);
FIELD(AbiBinaryInfo, soc, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.socModel);
FIELD(AbiHtpContextInfo, arch, QnnHtpSystemContext_ContextBlobInfo_t, contextBinaryContextBlobInfoV1.dspArch);
SAME(sizeof(AbiGraphInfo), sizeof(QnnSystemContext_GraphInfo_t));
FIELD(AbiGraphInfo, outputs, QnnSystemContext_GraphInfo_t, graphInfoV3.graphOutputs);
FIELD(AbiGraphInfo, htp, QnnSystemContext_GraphInfo_t, graphInfoV3.graphBlobInfo);
FIELD(AbiHtpGraphInfo, spill_bytes, QnnHtpSystemContext_GraphBlobInfo_t,
      contextBinaryGraphBlobInfoV1.spillFillBufferSize);
FIELD(AbiHtpGraphInfo, vtcm, QnnHtpSystemContext_GraphBlobInfo_t, contextBinaryGraphBlobInfoV1.vtcmSize);
FIELD(AbiHtpGraphInfo, hvx_threads, QnnHtpSystemContext_GraphBlobInfo_t, contextBinaryGraphBlobInfoV1.numHvxThreads);
#endif
